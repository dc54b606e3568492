#include "kernels/ops/predictor/predictor.h"

#include <algorithm>
#include <limits>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {
namespace {

// The most rows that go through the layers together. More would gain nothing from sharing the
// reading of the weights.
constexpr int64_t kMostEntries = 256;

// A supervisor that admits every cost. A frame's memory was checked in Begin, so it must not be
// refused half-way through its passes.
class AlreadyAdmitted final : public Supervisor {
 public:
  explicit AlreadyAdmitted(Supervisor* host) : host_(host) {}
  absl::Status Admit(const Cost& /*cost*/) override { return absl::OkStatus(); }
  absl::Status BetweenSlices(int64_t multiply_adds) override {
    return host_ == nullptr ? absl::OkStatus() : host_->BetweenSlices(multiply_adds);
  }

 private:
  Supervisor* host_;
};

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

absl::StatusOr<Predictor> Predictor::Of(PredictorLayers layers, Heads heads,
                                        Embeddings first_table) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(layers.isa));
  const TransformerShape& shape = layers.shape;
  std::optional<Dense>& projection = layers.projection;
  const int64_t width = projection ? projection->inputs() : shape.width;
  if (heads.tables() == nullptr || heads.tables()->shape().width != width ||
      first_table.shape().width != width || heads.shape().width != shape.width ||
      heads.shape().heads + 1 != shape.positions || layers.layers.empty() ||
      (projection && projection->outputs() != shape.width)) {
    return Invalid("the heads and embeddings do not have the transformer's shape");
  }
  Predictor predictor(std::move(heads), std::move(first_table));
  predictor.isa_ = layers.isa;
  predictor.precision_ = layers.layers[0].down.precision();
  predictor.position_work_ =
      std::ssize(layers.layers) * 2 * shape.query_heads * shape.head_width * shape.positions;

  graph::Region& region = *(predictor.region_ = std::make_unique<graph::Region>());
  int x = region.AddInput();
  if (projection) x = region.Add(graph::DenseNode(*std::move(projection)), {x}, "projection");
  LANEWISE_ASSIGN_OR_RETURN(
      x, AddTransformer(region, x, shape, std::move(layers.layers), std::move(layers.final_norm)));
  region.Plan({x});
  for (int64_t positions = 2; positions <= shape.positions; ++positions) {
    LANEWISE_ASSIGN_OR_RETURN(predictor.progress_.emplace_back(),
                              region.ProgressAfter({{positions, width}}, /*ended=*/false));
  }
  for (const graph::WiredNode& wired : region.nodes())
    predictor.position_work_ += wired.node->weight_work();
  predictor.layer_bytes_ = region.bytes();
  return predictor;
}

absl::StatusOr<FrameOutput> Predictor::Predict(const FrameInput& input, ThreadPool& pool,
                                               const Limits& limits) const {
  LANEWISE_ASSIGN_OR_RETURN(Frame frame, Begin(input, limits));
  while (!frame.done())
    LANEWISE_RETURN_IF_ERROR(Advance({&frame}, pool, limits.supervisor).status());
  return Finish(frame);
}

absl::StatusOr<Frame> Predictor::Begin(const FrameInput& input, const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(CheckStart(input, input_width(), first_table_.shape().vocab));
  const int64_t rows = input.x.shape[0];
  const int64_t width = heads_.shape().width;
  const int64_t bytes = SaturatingProduct({rows, width, sizeof(float)});
  // During a pass, each row holds a second copy of its progress, in its draft.
  const auto stream = [&] { return graph::Stream(*region_, 1, progress_.back()); };
  const int64_t row_bytes = stream().bytes() + std::ssize(progress_[0]) * sizeof(graph::Size);
  const int64_t held = graph::Bounded({bytes}) + graph::Bounded({rows, row_bytes});
  LANEWISE_RETURN_IF_ERROR(limits.Check({.scratch_bytes = held}));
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
  // A heads model may have drawn the first code with the same seed and counter. Numbering these
  // heads after any of its own keeps the two draws independent.
  picks.first_drawing_head = HeadWeights::kMaxHeads;
  Cost cost = heads_.CostOf(picks);
  // A stage holds a row's input and its result, once for each entry and once more where the entries
  // are joined. The first pass has two rows for each entry.
  constexpr int64_t kCopiesOfARow = 4;
  const int64_t widest = std::ranges::max(progress_[0], {}, &graph::Size::width).width;
  cost.scratch_bytes +=
      held + 2 * std::min(rows, kMostEntries) * kCopiesOfARow * widest * sizeof(float);
  cost.multiply_adds += graph::Bounded({rows, picks.slots() + 1, position_work_});
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));
  heads_.Allocate(picks);
  std::vector<graph::Stream> streams;
  streams.reserve(rows);
  while (std::ssize(streams) < rows) streams.push_back(stream());
  return Frame(input, std::move(memory), std::move(picks), std::move(streams));
}

void Predictor::WriteInputs(const Entry& entry, float* inputs) const {
  const Frame& frame = *entry.frame;
  if (const int64_t head = frame.passes_ - 1; head >= 0)
    return heads_.tables()->Copy(head, frame.picks_.CodeToEmbed(entry.row, head), inputs);
  const TensorView& x = frame.x_;
  const int64_t width = input_width();
  WidenToF32(x.dtype, x.bytes.data() + entry.row * width * DTypeSize(x.dtype), width, inputs);
  first_table_.Copy(0, IntegerAt(frame.first_code_, entry.row), inputs + width);
}

absl::Status Predictor::RunLayers(absl::Span<Entry> entries, ThreadPool& pool,
                                  Supervisor* supervisor) const {
  constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  AlreadyAdmitted admitted(supervisor);
  const Limits limits = {kNoLimit, kNoLimit, kNoLimit, &admitted};
  graph::Workspace workspace(isa_, pool, limits, std::ssize(entries) * position_work_);
  // Each entry has room for two rows of input, and two of output.
  const int64_t width = heads_.shape().width;
  const int64_t each = 2 * RoundUp(std::max(input_width(), width), kCacheLine / sizeof(float));
  LANEWISE_ASSIGN_OR_RETURN(const graph::Workspace::Buffer rows,
                            workspace.Take(std::ssize(entries) * 2 * each * sizeof(float)));
  const int output = region_->outputs()[0];
  std::vector<graph::Chunk> chunks;
  chunks.reserve(entries.size());
  for (Entry& entry : entries) {
    float* const inputs = rows.floats() + std::ssize(chunks) * 2 * each;
    WriteInputs(entry, inputs);
    LANEWISE_ASSIGN_OR_RETURN(graph::Chunk chunk, entry.frame->streams_[entry.row].Next(
                                                      progress_[entry.frame->passes_],
                                                      /*last=*/false, workspace, entry.draft));
    const auto port = [&](int signal, const float* data) {
      return graph::Port::Of(DType::kF32, data, chunk.added(signal), /*channels_first=*/false);
    };
    chunk.inputs.push_back(port(region_->inputs()[0], inputs));
    chunk.outputs.push_back({output, port(output, inputs + each)});
    chunks.push_back(std::move(chunk));
  }
  LANEWISE_RETURN_IF_ERROR(RunTogether(chunks, workspace));
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto* const results = static_cast<const float*>(chunks[i].outputs[0].port.data);
    std::copy_n(
        results + (chunks[i].added(output).length - 1) * width, width,
        reinterpret_cast<float*>(entries[i].frame->hidden_.data()) + entries[i].row * width);
  }
  return absl::OkStatus();
}

absl::StatusOr<HeadStats> Predictor::Advance(absl::Span<Frame* const> frames, ThreadPool& pool,
                                             Supervisor* supervisor) const {
  const ScopedIeeeMode mode;
  std::vector<Entry> entries;
  std::vector<HeadSlot> slots;
  for (Frame* frame : frames) {
    for (int64_t row = 0; row < frame->picks_.batch; ++row) entries.push_back({frame, row});
    slots.push_back({&frame->picks_, frame->passes_});
  }
  for (size_t first = 0; first < entries.size(); first += kMostEntries) {
    LANEWISE_RETURN_IF_ERROR(
        RunLayers(absl::MakeSpan(entries).subspan(first, kMostEntries), pool, supervisor));
  }
  absl::StatusOr<HeadStats> stats = heads_.Search(std::move(slots), pool, supervisor);
  if (absl::IsInvalidArgument(stats.status()))
    return Invalid("x: is too large: the predictor's activations overflow f32");
  LANEWISE_RETURN_IF_ERROR(stats.status());
  for (Entry& entry : entries) entry.frame->streams_[entry.row].Keep(std::move(entry.draft));
  for (Frame* frame : frames) ++frame->passes_;
  return stats;
}

FrameOutput Predictor::Finish(Frame& frame) const {
  const ScopedIeeeMode mode;
  HeadsOutput picks = heads_.Finish(frame.picks_);
  FrameOutput output = {std::move(picks.index), std::move(picks.embedding).value(),
                        std::move(picks.logits), picks.seed};
  float* sum = output.embedding.mutable_values<float>().data();
  for (int64_t row = 0; row < frame.picks_.batch; ++row, sum += input_width())
    first_table_.AddTo(0, IntegerAt(frame.first_code_, row), sum);
  return output;
}

}  // namespace lanewise
