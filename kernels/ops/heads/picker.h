// The last step for one query and one head: from screened or scanned rows to the picks.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/kernel_table.h"
#include "kernels/ops/heads/screen_query.h"
#include "kernels/ops/heads/top_k.h"

namespace lanewise {

// What every query of a call asks of one head.
struct HeadSearch {
  const HeadKernels& kernels;
  const HeadWeights& weights;
  int64_t head;
  absl::Span<const int32_t> banned;  // Distinct.
  int64_t top_k;

  // Arguments that scan no rows yet, starting at `first_row`.
  ScanArgs ScanFrom(int64_t first_row) const;
};

// Works in arrays that it cuts from `memory`.
class Picker {
 public:
  struct Screened {
    bool settled;  // If not, too many rows survived, and the full scan is the faster way on.
    int64_t survivors;
    int64_t rescored;
  };

  Picker(const HeadSearch& search, Carver& memory);

  // `x` is the padded query and `dots` its coarse dot products. Gives up if more than
  // `most_rescored` rows need their exact scores.
  Screened FromScreen(const ScreenView& screen, const ScreenQuery& query, const float* x,
                      const int32_t* dots, int64_t most_rescored);

  // `scores` has room for the padded rows, and is overwritten. False if a score overflowed.
  bool FromScan(float* scores);

  // After either succeeds: the picks, best first.
  absl::Span<const Pick> picks() const { return {picks_, static_cast<size_t>(search_.top_k)}; }

 private:
  // Scores the first `count` rows in ids_ exactly, into `picks`.
  void Rescore(const float* x, int64_t count, Pick* picks);

  const HeadSearch& search_;
  size_t rows_;
  float* estimates_;
  float* bounds_;
  float* values_;
  int32_t* ids_;
  Pick* picks_;
};

}  // namespace lanewise
