#include "kernels/ops/heads/top_k.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "kernels/base/sizes.h"

namespace lanewise {
namespace {

// For k up to this, a heap is the quickest way to find the best k.
constexpr int64_t kMostForHeap = 8;

}  // namespace

void SortBest(absl::Span<Pick> picks, int64_t k) {
  const auto better = [](const Pick& a, const Pick& b) {
    return a.score > b.score || (a.score == b.score && a.index < b.index);
  };
  Pick* const cut = picks.begin() + k;
  if (k <= kMostForHeap) return std::partial_sort(picks.begin(), cut, picks.end(), better);
  std::nth_element(picks.begin(), cut, picks.end(), better);
  std::sort(picks.begin(), cut, better);
}

int64_t KeepTies(absl::Span<Pick> picks, int64_t k) {
  const auto ties = [last = picks[k - 1].score](const Pick& pick) { return pick.score == last; };
  const int64_t more = std::partition(picks.begin() + k, picks.end(), ties) - picks.begin() - k;
  SortBest(picks.subspan(k, more), more);
  return k + more;
}

absl::Span<Pick> SelectTop(const HeadKernels& kernels, absl::Span<const float> values, int64_t k,
                           const TopKScratch& scratch) {
  // The k-th largest of several disjoint maxima is a floor for the k-th largest value, and few
  // other values reach it.
  const auto count = static_cast<int64_t>(values.size());
  const int64_t period = std::min(count, RoundUp(4 * k, 64));
  float* const maxima = scratch.maxima;
  kernels.fold_max(values.data(), count, period, maxima);
  if (k <= kMostForHeap) {
    std::partial_sort(maxima, maxima + k, maxima + period, std::greater<>());
  } else {
    std::nth_element(maxima, maxima + k - 1, maxima + period, std::greater<>());
  }
  const float floor = std::max(maxima[k - 1], std::numeric_limits<float>::lowest());

  const int64_t found = kernels.collect(values.data(), count, floor, scratch.ids);
  const absl::Span<Pick> picks(scratch.picks, found);
  for (int64_t i = 0; i < found; ++i) picks[i] = {values[scratch.ids[i]], scratch.ids[i]};
  SortBest(picks, k);
  return picks;
}

}  // namespace lanewise
