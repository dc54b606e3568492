#include "kernels/ops/heads/picker.h"

#include <algorithm>
#include <limits>

#include "kernels/base/floats.h"

namespace lanewise {
namespace {

constexpr float kNever = -std::numeric_limits<float>::infinity();

float Penalised(float score, float penalty) {
  constexpr float kMost = std::numeric_limits<float>::max();
  return std::clamp(score < 0 ? score * penalty : score / penalty, -kMost, kMost);
}

}  // namespace

ScanArgs Head::ScanFrom(int64_t first_row) const {
  ScanArgs args = {};
  args.dtype = weights.dtype();
  args.weights = weights.row(number, first_row);
  args.bias = weights.bias(number) + first_row;
  args.width = weights.shape().padded_width();
  return args;
}

Picker::Picker(const Head& head, Carver& memory)
    : head_(head),
      rows_(head.weights.shape().padded_vocab()),
      estimates_(memory.Take<float>(rows_)),
      bounds_(memory.Take<float>(rows_)),
      values_(memory.Take<float>(rows_)),
      ids_(memory.Take<int32_t>(rows_)),
      picks_(memory.Take<Pick>(rows_)),
      repeated_(memory.Take<bool>(rows_)) {}

Picker::Screened Picker::FromScreen(const HeadQuery& query, const float* x,
                                    const ScreenView& screen, const ScreenQuery& prepared,
                                    const int32_t* dots, int64_t most_rescored) {
  const HeadKernels& kernels = head_.kernels;
  const int64_t k = query.request->top_k;
  const float penalty = MarkRepeated(query) ? query.request->penalty : 1;
  kernels.coarse_bounds(screen, prepared.digits, dots, estimates_, bounds_);
  for (const int32_t id : query.request->banned) estimates_[id] = bounds_[id] = kNever;

  // The rows with the best estimates are scored exactly. Any other row matters only if its upper
  // bound reaches the worst of those scores, which is called the mark.
  SelectTop(kernels, {estimates_, rows_}, k, {values_, ids_, picks_});
  for (int64_t i = 0; i < k; ++i) {
    ids_[i] = picks_[i].index;
    bounds_[ids_[i]] = kNever;
  }
  Rescore(x, k, penalty, picks_);
  const float threshold =
      prepared.ThresholdFor(std::ranges::min_element(picks_, picks_ + k, {}, &Pick::score)->score);

  // Banned rows and scored ones have a bound of minus infinity, so the mark is kept above that.
  const float mark = std::max(threshold, std::numeric_limits<float>::lowest());
  const int64_t survivors = kernels.collect(bounds_, screen.rows, mark, ids_);
  kernels.fine_bounds(screen, prepared.digits, estimates_, ids_, survivors, values_);
  int64_t finalists = 0;
  for (int64_t i = 0; i < survivors; ++i) {
    ids_[finalists] = ids_[i];
    finalists += values_[i] >= mark ? 1 : 0;
  }
  if (finalists > most_rescored) {
    return {.settled = false, .survivors = k + survivors, .rescored = k};
  }
  Rescore(x, finalists, penalty, picks_ + k);
  const absl::Span<Pick> picks(picks_, k + finalists);
  SortBest(picks, k);
  Write(query, x, picks);
  return {.settled = true, .survivors = k + survivors, .rescored = k + finalists};
}

bool Picker::FromScan(const HeadQuery& query, const float* x, float* scores) {
  HeadsRequest& request = *query.request;
  const int64_t vocab = head_.weights.shape().vocab;
  if (std::optional<Tensor>& logits = request.output.logits) {
    const int64_t place = request.PlaceOf(query.row, query.slot);
    std::copy_n(scores, vocab, &logits->mutable_values<float>()[place * vocab]);
  }
  for (const int32_t id : request.banned) scores[id] = 0;
  if (FindNonFinite(DType::kF32, scores, vocab)) return false;
  if (MarkRepeated(query)) {
    for (int64_t id = 0; id < vocab; ++id) {
      if (repeated_[id]) scores[id] = Penalised(scores[id], request.penalty);
    }
  }
  for (const int32_t id : request.banned) scores[id] = kNever;
  std::fill(scores + vocab, scores + rows_, kNever);
  if (!request.DrawsFromAll(vocab)) {
    Write(query, x,
          SelectTop(head_.kernels, {scores, rows_}, request.top_k, {values_, ids_, picks_}));
    return true;
  }
  // A draw among all the rows does not need them sorted.
  Pick* next = picks_;
  for (int32_t id = 0; id < vocab; ++id) {
    if (scores[id] != kNever) *next++ = {scores[id], id};
  }
  Write(query, x, absl::MakeSpan(picks_, next));
  return true;
}

bool Picker::MarkRepeated(const HeadQuery& query) {
  const HeadsRequest& request = *query.request;
  if (request.penalty == 1 || !request.input.history) return false;
  std::fill_n(repeated_, rows_, false);
  const int64_t first = request.HistoryAt(query.row, query.slot);
  for (int64_t i = first, end = first + request.history_length(); i < end; ++i) {
    const int64_t id = IntegerAt(*request.input.history, i);
    if (id >= 0) repeated_[id] = true;
  }
  return true;
}

void Picker::Rescore(const float* x, int64_t count, float penalty, Pick* picks) {
  ScanArgs args = head_.ScanFrom(0);
  args.ids = ids_;
  args.count = count;
  args.queries = x;
  args.query_count = 1;
  args.scores = values_;
  head_.kernels.scan(args);
  for (int64_t i = 0; i < count; ++i) {
    const bool repeated = penalty != 1 && repeated_[ids_[i]];
    picks[i] = {repeated ? Penalised(values_[i], penalty) : values_[i], ids_[i]};
  }
}

void Picker::Write(const HeadQuery& query, const float* x, absl::Span<Pick> picks) {
  HeadsRequest& request = *query.request;
  int64_t count = request.top_k;
  if (request.draw) {
    const Sampling& sampling = request.input.sampling;
    const uint64_t counter = sampling.counter ? IntegerAt(*sampling.counter, query.row)
                                              : HashOf(absl::Span(x, head_.weights.shape().width));
    const double uniform = UniformFor(SeedOfRow(request.output.seed.value(), query.row), counter,
                                      request.first_drawing_head + head_.number);
    picks[0] =
        Draw(head_.kernels, picks.first(KeepTies(picks, count)), *request.draw, uniform, values_);
    count = 1;
  }
  int64_t at = request.PlaceOf(query.row, query.slot) * count;
  for (const Pick& pick : picks.first(count)) {
    request.output.index.mutable_values<int32_t>()[at] = pick.index;
    request.output.score.mutable_values<float>()[at++] = pick.score;
  }
}

}  // namespace lanewise
