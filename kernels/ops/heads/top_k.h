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

// Call this after SortBest. It moves the picks that tie with the k-th to just behind it, in order,
// and returns k plus their number.
int64_t KeepTies(absl::Span<Pick> picks, int64_t k);

// Working arrays, each as long as the values.
struct TopKScratch {
  float* maxima;
  int32_t* ids;
  Pick* picks;
};

// Gives a part of scratch.picks that starts with the best `k` of `values`, best first, and holds
// all that tie with them. The length of `values` is a multiple of kHeadTile; at least `k` are
// finite and the others are minus infinity.
absl::Span<Pick> SelectTop(const HeadKernels& kernels, absl::Span<const float> values, int64_t k,
                           const TopKScratch& scratch);

}  // namespace lanewise
