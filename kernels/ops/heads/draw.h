// Draws one of a head's best rows. Nothing here depends on the CPU or on the other queries.
#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "kernels/ops/heads/kernel_table.h"
#include "kernels/ops/heads/top_k.h"

namespace lanewise {

struct DrawSettings {
  float temperature;  // Above 0.
  double top_p;       // 1 keeps every candidate.
};

// Stands in for a counter that was not given, so that two frames do not draw the same numbers.
uint64_t HashOf(absl::Span<const float> x);

// The seed that one row of a call draws with.
uint64_t SeedOfRow(int64_t seed, int64_t row);

// Returns a uniform number in [0, 1). Callers rely on a seed's codes, so this function never
// changes.
double UniformFor(uint64_t seed, uint64_t counter, uint64_t head);

// The candidate at which the running sum of probabilities passes `uniform`. With a top_p they are
// first sorted, and cut after the one that reaches it. `weights` has room for them all, padded to
// kHeadTile.
Pick Draw(const HeadKernels& kernels, absl::Span<Pick> candidates, const DrawSettings& settings,
          double uniform, float* weights);

}  // namespace lanewise
