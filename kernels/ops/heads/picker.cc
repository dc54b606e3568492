#include "kernels/ops/heads/picker.h"

#include <algorithm>
#include <limits>

#include "kernels/base/floats.h"

namespace lanewise {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

}  // namespace

ScanArgs HeadSearch::ScanFrom(int64_t first_row) const {
  ScanArgs args = {};
  args.dtype = weights.dtype();
  args.weights = weights.row(head, first_row);
  args.bias = weights.bias(head) + first_row;
  args.width = weights.shape().padded_width();
  return args;
}

Picker::Picker(const HeadSearch& search, Carver& memory)
    : search_(search),
      rows_(search.weights.shape().padded_vocab()),
      estimates_(memory.Take<float>(rows_)),
      bounds_(memory.Take<float>(rows_)),
      values_(memory.Take<float>(rows_)),
      ids_(memory.Take<int32_t>(rows_)),
      picks_(memory.Take<Pick>(rows_)) {}

Picker::Screened Picker::FromScreen(const ScreenView& screen, const ScreenQuery& query,
                                    const float* x, const int32_t* dots, int64_t most_rescored) {
  const HeadKernels& kernels = search_.kernels;
  const int64_t k = search_.top_k;
  kernels.coarse_bounds(screen, query.digits, dots, estimates_, bounds_);
  for (const int32_t id : search_.banned) estimates_[id] = bounds_[id] = kNever;

  // The true scores of the apparent winners set the mark that any other row must reach.
  SelectTop(kernels, {estimates_, rows_}, k, {values_, ids_, picks_});
  for (int64_t i = 0; i < k; ++i) {
    ids_[i] = picks_[i].index;
    bounds_[ids_[i]] = kNever;
  }
  Rescore(x, k, picks_);
  SortBest(absl::MakeSpan(picks_, k), k);
  const float threshold = query.ThresholdFor(picks_[k - 1].score);

  const int64_t survivors = kernels.collect(bounds_, screen.rows, threshold, ids_);
  kernels.fine_bounds(screen, query.digits, estimates_, ids_, survivors, values_);
  int64_t finalists = 0;
  for (int64_t i = 0; i < survivors; ++i) {
    ids_[finalists] = ids_[i];
    finalists += values_[i] >= threshold ? 1 : 0;
  }
  if (finalists > most_rescored) {
    return {.settled = false, .survivors = k + survivors, .rescored = k};
  }
  Rescore(x, finalists, picks_ + k);
  SortBest(absl::MakeSpan(picks_, k + finalists), k);
  return {.settled = true, .survivors = k + survivors, .rescored = k + finalists};
}

bool Picker::FromScan(float* scores) {
  const int64_t vocab = search_.weights.shape().vocab;
  for (const int32_t id : search_.banned) scores[id] = 0;
  if (FindNonFinite(DType::kF32, scores, vocab)) return false;
  for (const int32_t id : search_.banned) scores[id] = kNever;
  std::fill(scores + vocab, scores + rows_, kNever);
  SelectTop(search_.kernels, {scores, rows_}, search_.top_k, {values_, ids_, picks_});
  return true;
}

void Picker::Rescore(const float* x, int64_t count, Pick* picks) {
  ScanArgs args = search_.ScanFrom(0);
  args.ids = ids_;
  args.count = count;
  args.queries = x;
  args.query_count = 1;
  args.scores = values_;
  search_.kernels.scan(args);
  for (int64_t i = 0; i < count; ++i) picks[i] = {values_[i], ids_[i]};
}

}  // namespace lanewise
