// Picks the best rows: the higher score first, and the lower index between equal scores.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/ops/heads/kernel_table.h"

namespace lanewise {

struct Pick {
  float score;
  int32_t index;
};

// Moves the best `k` of `picks` to the front, best first.
void SortBest(absl::Span<Pick> picks, int64_t k);

// Working arrays, each as long as the values.
struct TopKScratch {
  float* maxima;
  int32_t* ids;
  Pick* picks;
};

// Leaves the best `k` of `values` at the front of scratch.picks, best first. Its length is a
// multiple of kHeadTile; at least `k` values are finite and the others are minus infinity.
void SelectTop(const HeadKernels& kernels, absl::Span<const float> values, int64_t k,
               const TopKScratch& scratch);

}  // namespace lanewise
