#include "kernels/ops/heads/top_k.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "kernels/base/sizes.h"

namespace lanewise {

void SortBest(absl::Span<Pick> picks, int64_t k) {
  const auto better = [](const Pick& a, const Pick& b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
  };
  std::partial_sort(picks.begin(), picks.begin() + k, picks.end(), better);
}

void SelectTop(const HeadKernels& kernels, absl::Span<const float> values, int64_t k,
               const TopKScratch& scratch) {
  // The k-th largest of several disjoint maxima is a floor for the k-th largest value, and few
  // other values reach it.
  const auto count = static_cast<int64_t>(values.size());
  const int64_t period = std::min(count, RoundUp(4 * k, 64));
  float* const maxima = scratch.maxima;
  kernels.fold_max(values.data(), count, period, maxima);
  std::partial_sort(maxima, maxima + k, maxima + period, std::greater<>());
  const float floor = std::max(maxima[k - 1], std::numeric_limits<float>::lowest());

  const int64_t found = kernels.collect(values.data(), count, floor, scratch.ids);
  for (int64_t i = 0; i < found; ++i) scratch.picks[i] = {values[scratch.ids[i]], scratch.ids[i]};
  SortBest(absl::MakeSpan(scratch.picks, found), k);
}

}  // namespace lanewise
