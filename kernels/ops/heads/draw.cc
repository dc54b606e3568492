#include "kernels/ops/heads/draw.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/base/mix.h"
#include "kernels/base/sampling.h"
#include "kernels/base/sizes.h"

namespace lanewise {
namespace {

// Gives the sum of the weights, in which the best candidate's is 1.
double Weigh(const HeadKernels& kernels, absl::Span<const Pick> candidates, float temperature,
             float* weights) {
  const int64_t count = std::ssize(candidates);
  float best = candidates[0].score;
  for (int64_t i = 0; i < count; ++i) best = std::max(best, weights[i] = candidates[i].score);
  std::fill(weights + count, weights + RoundUp(count, kHeadTile), best);
  kernels.weigh(weights, RoundUp(count, kHeadTile), best, temperature);
  return std::accumulate(weights, weights + count, 0.0);
}

}  // namespace

uint64_t HashOf(absl::Span<const float> x) {
  uint64_t seed = 0;
  for (size_t i = 0; i < x.size(); ++i) seed += Mix(i << 32 | std::bit_cast<uint32_t>(x[i]));
  return seed;
}

uint64_t SeedOfRow(int64_t seed, int64_t row) {
  const bool fresh = seed >= kFirstFreshSeed && seed < kFreshSeedsEnd;
  return fresh && row > 0 ? Mix(seed) + row : seed;
}

double UniformFor(uint64_t seed, uint64_t counter, uint64_t head) {
  // The number has only 52 bits, so that its product with any sum rounds to less than that sum.
  return static_cast<double>(Mix(Mix(Mix(seed) ^ counter) ^ head) >> 12) * 0x1p-52;
}

Pick Draw(const HeadKernels& kernels, absl::Span<Pick> candidates, const DrawSettings& settings,
          double uniform, float* weights) {
  double mass = Weigh(kernels, candidates, settings.temperature, weights);
  if (settings.top_p < 1) {
    const double wanted = settings.top_p * mass;
    // Candidates lighter than this weigh less, all together, than what top_p cuts off. So they are
    // dropped without being sorted.
    const double least = (mass - wanted) / static_cast<double>(2 * candidates.size());
    int64_t kept = 0;
    for (size_t i = 0; i < candidates.size(); ++i) {
      if (weights[i] >= least) candidates[kept++] = candidates[i];
    }
    candidates = candidates.first(kept);
    SortBest(candidates, kept);
    Weigh(kernels, candidates, settings.temperature, weights);
    mass = weights[0];
    for (int64_t i = 1; i < kept && mass < wanted; ++i) mass += weights[i];
  }
  const double target = uniform * mass;
  int64_t drawn = 0;
  for (double sum = weights[0]; sum <= target;) sum += weights[++drawn];
  return candidates[drawn];
}

}  // namespace lanewise
