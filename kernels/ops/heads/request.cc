#include "kernels/ops/heads/request.h"

#include <algorithm>
#include <numeric>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

// This bound is far beyond any real setting, and keeps the arithmetic well within f32.
constexpr double kMaxFactor = 1e30;

// The values of a list of ids, each below `limit`.
absl::StatusOr<std::vector<int32_t>> ReadIds(const TensorView& list, int64_t limit) {
  LANEWISE_RETURN_IF_ERROR(CheckIntegers(list));
  if (list.shape.size() > 1) {
    return Invalid("got shape ", ShapeString(list.shape), ", expected a list");
  }
  LANEWISE_RETURN_IF_ERROR(CheckIds({list.dtype, {list.elements()}, list.bytes}, 0, limit));
  std::vector<int32_t> ids(list.elements());
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = static_cast<int32_t>(IntegerAt(list, i));
  return ids;
}

absl::Status CheckHidden(const TensorView& x, int64_t heads, int64_t width) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(x));
  const Shape& shape = x.shape;
  if ((shape.size() == 2 || (shape.size() == 3 && shape[1] == heads)) && shape.back() == width) {
    return absl::OkStatus();
  }
  return Invalid("got shape ", ShapeString(shape), ", expected [B, ", width, "] or [B, ", heads,
                 ", ", width, "]");
}

absl::Status ChooseHeads(const HeadShape& shape, HeadsRequest& request) {
  const std::optional<TensorView>& chosen = request.input.heads;
  if (!chosen) {
    request.heads.resize(shape.heads);
    std::iota(request.heads.begin(), request.heads.end(), 0);
    return absl::OkStatus();
  }
  if (chosen->elements() > HeadWeights::kMaxHeads) {
    return Invalid("got ", chosen->elements(), " entries, expected at most ",
                   HeadWeights::kMaxHeads);
  }
  LANEWISE_ASSIGN_OR_RETURN(request.heads, ReadIds(*chosen, shape.heads));
  return absl::OkStatus();
}

absl::Status Ban(int64_t vocab, HeadsRequest& request) {
  if (!request.input.banned) return absl::OkStatus();
  LANEWISE_ASSIGN_OR_RETURN(const auto listed, ReadIds(*request.input.banned, vocab));
  std::vector<bool> seen(vocab);
  for (const int32_t id : listed) {
    if (!seen[id]) request.banned.push_back(id);
    seen[id] = true;
  }
  if (std::ssize(request.banned) < vocab) return absl::OkStatus();
  return Invalid("lists all ", vocab, " rows, so none can be picked");
}

absl::Status ListBest(int64_t vocab, HeadsRequest& request) {
  if (request.input.sampling.counter)
    return Invalid("counter: is for a draw, so expected a temperature, top_p or seed too");
  if (!request.input.top_k) return absl::OkStatus();
  const int64_t allowed = vocab - std::ssize(request.banned);
  request.top_k = *request.input.top_k;
  if (request.top_k < 1 || request.top_k > allowed) {
    return Invalid("top_k: got ", request.top_k, ", expected 1 to ", allowed,
                   allowed < vocab ? ", the rows that are not banned" : "");
  }
  request.output_shape.push_back(request.top_k);
  return absl::OkStatus();
}

absl::Status SetDraw(int64_t vocab, HeadsRequest& request) {
  const Sampling& sampling = request.input.sampling;
  const double temperature = sampling.temperature.value_or(1);
  const double top_p = sampling.top_p.value_or(1);
  const int64_t top_k = request.input.top_k.value_or(0);
  if (!(temperature >= 0 && temperature <= kMaxFactor))
    return Invalid("temperature: got ", temperature, ", expected 0 to ", kMaxFactor);
  if (!(top_p >= 0 && top_p <= 1)) return Invalid("top_p: got ", top_p, ", expected 0 to 1");
  if (top_k < 0) return Invalid("top_k: got ", top_k, ", expected 1 or more, or 0 for all");
  if (const auto& counter = sampling.counter) {
    LANEWISE_RETURN_IF_ERROR(InContext("counter", CheckIntegers(*counter)));
    if (counter->shape.size() > 1 || counter->elements() != request.batch) {
      return Invalid("counter: got shape ", ShapeString(counter->shape), ", expected [",
                     request.batch, "]");
    }
  }
  if (temperature < 1 / kMaxFactor) return absl::OkStatus();
  const int64_t allowed = vocab - std::ssize(request.banned);
  request.top_k = top_k == 0 ? allowed : std::min(top_k, allowed);
  request.draw = {static_cast<float>(temperature), top_p};
  request.output.seed = sampling.seed ? *sampling.seed : FreshSeed();
  return absl::OkStatus();
}

absl::Status SetPenalty(int64_t vocab, HeadsRequest& request) {
  const double penalty = request.input.repetition_penalty.value_or(1);
  if (!(penalty >= 1 / kMaxFactor && penalty <= kMaxFactor)) {
    return Invalid("repetition_penalty: got ", penalty, ", expected ", 1 / kMaxFactor, " to ",
                   kMaxFactor);
  }
  request.penalty = static_cast<float>(penalty);
  const std::optional<TensorView>& history = request.input.history;
  if (!history) return absl::OkStatus();
  if (!request.input.repetition_penalty)
    return Invalid("history: has no effect, expected a repetition_penalty too");
  const Shape& shape = history->shape;
  const Shape leading = {request.batch, request.slots()};
  if (shape.empty() || shape.size() > 3 || shape.back() > HeadsRequest::kMaxHistory ||
      !std::equal(shape.begin(), shape.end() - 1, leading.begin())) {
    return Invalid("history: got shape ", ShapeString(shape), ", expected [T], [", leading[0],
                   ", T] or [", leading[0], ", ", leading[1], ", T], with T up to ",
                   HeadsRequest::kMaxHistory);
  }
  return InContext("history", CheckIds(*history, -1, vocab));
}

absl::Status CheckEmbedding(const HeadShape* tables, const HeadsRequest& request) {
  const HeadsInput& input = request.input;
  if (input.embed != Embed::kNone && tables == nullptr)
    return Invalid("embed: the model has no \"embedding\" in its manifest");
  if (!input.forced) return absl::OkStatus();
  if (input.embed == Embed::kNone) return Invalid("forced: has no effect, expected embed too");
  const Shape expected = {request.batch, request.slots()};
  if (input.forced->shape != expected) {
    return Invalid("forced: got shape ", ShapeString(input.forced->shape), ", expected ",
                   ShapeString(expected));
  }
  return InContext("forced", CheckIds(*input.forced, -1, tables->vocab));
}

}  // namespace

absl::Status CheckIds(const TensorView& ids, int64_t least, int64_t limit) {
  LANEWISE_RETURN_IF_ERROR(CheckIntegers(ids));
  for (int64_t i = 0, count = ids.elements(); i < count; ++i) {
    const int64_t id = IntegerAt(ids, i);
    if (id >= least && id < limit) continue;
    return Invalid("got ", id, " at ", PositionString(ids.shape, i), ", expected ", least, " to ",
                   limit - 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<HeadsRequest> HeadsRequest::From(const HeadsInput& input, const HeadShape& shape,
                                                const HeadShape* tables) {
  HeadsRequest request = {input};
  LANEWISE_RETURN_IF_ERROR(InContext("heads", ChooseHeads(shape, request)));
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckHidden(input.x, request.slots(), shape.width)));
  request.batch = input.x.shape[0];
  request.output_shape = {request.batch, request.slots()};
  LANEWISE_RETURN_IF_ERROR(InContext("banned", Ban(shape.vocab, request)));
  LANEWISE_RETURN_IF_ERROR(input.sampling.draws() ? SetDraw(shape.vocab, request)
                                                  : ListBest(shape.vocab, request));
  LANEWISE_RETURN_IF_ERROR(SetPenalty(shape.vocab, request));
  LANEWISE_RETURN_IF_ERROR(CheckEmbedding(tables, request));
  // The batch size needs its own limit, since an x with no elements can claim any.
  LANEWISE_RETURN_IF_ERROR(
      InContext("index", ByteSize(DType::kI32, request.output_shape).status()));
  const auto check_rows_of = [&](int64_t width) {
    return ByteSize(DType::kF32, {request.batch, request.slots(), width}).status();
  };
  if (input.logits) LANEWISE_RETURN_IF_ERROR(InContext("logits", check_rows_of(shape.vocab)));
  if (input.embed != Embed::kNone)
    LANEWISE_RETURN_IF_ERROR(InContext("embedding", check_rows_of(tables->width)));
  return request;
}

const char* HeadsRequest::X(int64_t row, int64_t slot) const {
  const TensorView& x = input.x;
  const int64_t place = x.shape.size() == 2 ? row : PlaceOf(row, slot);
  return x.bytes.data() + place * x.shape.back() * DTypeSize(x.dtype);
}

int64_t HeadsRequest::HistoryAt(int64_t row, int64_t slot) const {
  const size_t rank = input.history ? input.history->shape.size() : 1;
  return history_length() * (rank == 1 ? 0 : rank == 2 ? row : PlaceOf(row, slot));
}

int64_t HeadsRequest::CodeToEmbed(int64_t row, int64_t slot) const {
  const int64_t place = PlaceOf(row, slot);
  const int64_t forced = input.forced ? IntegerAt(*input.forced, place) : -1;
  return forced >= 0 ? forced : output.index.values<int32_t>()[place * (draw ? 1 : top_k)];
}

}  // namespace lanewise
