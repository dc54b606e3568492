#include "kernels/ops/predictor/predictor.h"

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {
namespace {

absl::Status CheckStart(const FrameInput& input, int64_t width, int64_t first_vocab) {
  const TensorView& x = input.x;
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFloats(x)));
  if (x.shape.size() != 2 || x.shape[1] != width)
    return Invalid("x: got shape ", ShapeString(x.shape), ", expected [B, ", width, "]");
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFinite(x)));
  const TensorView& code = input.first_code;
  LANEWISE_RETURN_IF_ERROR(InContext("first_code", CheckIds(code, 0, first_vocab)));
  if (code.shape.size() > 1 || code.elements() != x.shape[0]) {
    return Invalid("first_code: got shape ", ShapeString(code.shape), ", expected [", x.shape[0],
                   "]");
  }
  if (input.top_k && !input.sampling.draws())
    return Invalid("top_k: is for a draw, so expected a temperature, top_p or seed too");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Predictor> Predictor::Of(Transformer transformer, Heads heads,
                                        Embeddings first_table) {
  const int64_t width = transformer.input_width();
  if (heads.tables() == nullptr || heads.tables()->shape().width != width ||
      first_table.shape().width != width || heads.shape().width != transformer.shape().width ||
      heads.shape().heads + 1 != transformer.shape().positions) {
    return Invalid("the heads and embeddings do not have the transformer's shape");
  }
  return Predictor(std::move(transformer), std::move(heads), std::move(first_table));
}

absl::StatusOr<FrameOutput> Predictor::Predict(const FrameInput& input, ThreadPool& pool,
                                               const Limits& limits) const {
  LANEWISE_ASSIGN_OR_RETURN(Frame frame, Begin(input, limits));
  while (!frame.done())
    LANEWISE_RETURN_IF_ERROR(Advance({&frame}, pool, limits.supervisor).status());
  return Finish(frame);
}

absl::StatusOr<Frame> Predictor::Begin(const FrameInput& input, const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(
      CheckStart(input, transformer_.input_width(), first_table_.shape().vocab));
  const int64_t rows = input.x.shape[0];
  const int64_t width = transformer_.shape().width;
  const int64_t bytes =
      SaturatingProduct({rows, width + transformer_.cache_floats(), sizeof(float)});
  LANEWISE_RETURN_IF_ERROR(limits.Check({.scratch_bytes = bytes}));
  LANEWISE_ASSIGN_OR_RETURN(Scratch memory, Scratch::Borrow(bytes, SaturatingProduct({2, bytes})));

  const absl::Span<const float> hidden(reinterpret_cast<float*>(memory.data()), rows * width);
  LANEWISE_ASSIGN_OR_RETURN(HeadsRequest picks,
                            heads_.Check({.x = TensorView::Of(hidden, {rows, width}),
                                          .banned = input.banned,
                                          .top_k = input.top_k,
                                          .sampling = input.sampling,
                                          .logits = input.logits,
                                          .embed = Embed::kSum,
                                          .forced = input.forced}));
  // The first code may have been drawn by a model of heads, with the same seed and counter.
  picks.first_drawing_head = HeadWeights::kMaxHeads;
  Cost cost = heads_.CostOf(picks);
  cost.scratch_bytes += bytes + transformer_.CostOf(2 * rows).scratch_bytes;
  cost.multiply_adds += transformer_.CostOf(rows * transformer_.shape().positions).multiply_adds;
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));
  heads_.Allocate(picks);
  return Frame(input, std::move(memory), std::move(picks));
}

float* Predictor::WriteInputs(const Frame& frame, float* inputs) const {
  const int64_t width = transformer_.input_width();
  const TensorView& x = frame.x_;
  for (int64_t row = 0; row < frame.picks_.batch; ++row, inputs += width) {
    if (const int64_t head = frame.passes_ - 1; head >= 0) {
      heads_.tables()->Copy(head, frame.picks_.CodeToEmbed(row, head), inputs);
    } else {
      WidenToF32(x.dtype, x.bytes.data() + row * width * DTypeSize(x.dtype), width, inputs);
      first_table_.Copy(0, IntegerAt(frame.first_code_, row), inputs += width);
    }
  }
  return inputs;
}

absl::StatusOr<HeadStats> Predictor::Advance(absl::Span<Frame* const> frames, ThreadPool& pool,
                                             Supervisor* supervisor) const {
  const int64_t width = transformer_.shape().width;
  std::vector<SequenceStep> steps;
  std::vector<HeadSlot> slots;
  for (Frame* frame : frames) {
    auto* const hidden = reinterpret_cast<float*>(frame->memory_.data());
    float* const caches = hidden + frame->picks_.batch * width;
    const bool first = frame->passes_ == 0;
    for (int64_t row = 0; row < frame->picks_.batch; ++row) {
      steps.push_back({.cache = caches + row * transformer_.cache_floats(),
                       .position = first ? 0 : frame->passes_ + 1,
                       .count = first ? 2 : 1,
                       .out = hidden + row * width});
    }
    slots.push_back({&frame->picks_, frame->passes_});
  }
  const auto fill = [&](float* inputs) {
    for (const Frame* frame : frames) inputs = WriteInputs(*frame, inputs);
  };
  LANEWISE_RETURN_IF_ERROR(transformer_.Pass(steps, fill, pool, supervisor));
  absl::StatusOr<HeadStats> stats = heads_.Search(std::move(slots), pool, supervisor);
  if (absl::IsInvalidArgument(stats.status()))
    return Invalid("x: is too large: the predictor's activations overflow f32");
  for (Frame* frame : frames) frame->passes_ += stats.ok() ? 1 : 0;
  return stats;
}

FrameOutput Predictor::Finish(Frame& frame) const {
  const ScopedIeeeMode mode;
  HeadsOutput picks = heads_.Finish(frame.picks_);
  FrameOutput output = {std::move(picks.index), std::move(picks.embedding).value(),
                        std::move(picks.logits), picks.seed};
  float* sum = output.embedding.mutable_values<float>().data();
  for (int64_t row = 0; row < frame.picks_.batch; ++row, sum += transformer_.input_width())
    first_table_.AddTo(0, IntegerAt(frame.first_code_, row), sum);
  return output;
}

}  // namespace lanewise
