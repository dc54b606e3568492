// Chooses the picks of one query and one head, once its rows have been screened or scanned.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/kernel_table.h"
#include "kernels/ops/heads/request.h"
#include "kernels/ops/heads/screen_query.h"
#include "kernels/ops/heads/top_k.h"

namespace lanewise {

struct Head {
  const HeadKernels& kernels;
  const HeadWeights& weights;
  int64_t number;

  // Arguments for a scan that starts at `first_row`. The caller fills in the count and the queries.
  ScanArgs ScanFrom(int64_t first_row) const;
};

// One row of a call, for one of its heads.
struct HeadQuery {
  HeadsRequest* request;
  int64_t row;
  int64_t slot;
};

// Works in arrays that it cuts from `memory`, and writes picks into the query's output. In its
// methods, `x` is the padded query.
class Picker {
 public:
  struct Screened {
    bool settled;  // If not, too many rows survived, and the full scan is the faster way on.
    int64_t survivors;
    int64_t rescored;
  };

  Picker(const Head& head, Carver& memory);

  // `dots` is the query's coarse dot products. Gives up if more than `most_rescored` rows need
  // their exact scores. A penalty must be at least 1, so that the bounds hold for penalised scores
  // too.
  Screened FromScreen(const HeadQuery& query, const float* x, const ScreenView& screen,
                      const ScreenQuery& prepared, const int32_t* dots, int64_t most_rescored);

  // `scores` has room for the padded rows, and is overwritten. False if a score overflowed.
  bool FromScan(const HeadQuery& query, const float* x, float* scores);

 private:
  // Fills repeated_ from the history. Returns false, and does nothing, if the query has no penalty.
  bool MarkRepeated(const HeadQuery& query);
  // Scores the first `count` rows in ids_ exactly, into `picks`.
  void Rescore(const float* x, int64_t count, float penalty, Pick* picks);
  // `picks` starts with the best top_k, and holds all that tie with them.
  void Write(const HeadQuery& query, const float* x, absl::Span<Pick> picks);

  const Head& head_;
  size_t rows_;
  float* estimates_;
  float* bounds_;
  float* values_;
  int32_t* ids_;
  Pick* picks_;
  bool* repeated_;
};

}  // namespace lanewise
