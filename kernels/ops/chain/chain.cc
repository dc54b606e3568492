#include "kernels/ops/chain/chain.h"

#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/graph/run.h"
#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

using chain::Program;

int ChannelAxis(const Program& program, const Shape& shape) {
  return program.options.channels_first ? 1 : static_cast<int>(shape.size()) - 1;
}

absl::Status CheckX(const Program& program, bool row_wise, const TensorView& x) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(x));
  const int64_t width = program.shapes[0].width.size();
  const bool first = program.options.channels_first;
  const bool any_rank = row_wise && !first;
  if ((any_rank ? !x.shape.empty() : x.shape.size() == 3) &&
      x.shape[ChannelAxis(program, x.shape)] == width) {
    return absl::OkStatus();
  }
  const char* before = any_rank ? "[..., " : first ? "[B, " : "[B, L, ";
  const bool swapped = x.shape.size() == 3 && x.shape[first ? 2 : 1] == width;
  return Invalid("got shape ", ShapeString(x.shape), ", expected ", before, width,
                 first ? ", L]" : "]",
                 swapped ? "; the chain's channels_first sets the order" : "");
}

absl::Status CheckOthers(const Program& program, const ChainInput& input) {
  const auto& expected = program.options.inputs;
  if (input.others.size() != expected.size())
    return Invalid("got ", input.others.size(), " further inputs, expected ", expected.size());
  Shape shape = input.x.shape;
  for (size_t i = 0; i < expected.size(); ++i) {
    const TensorView& other = input.others[i];
    LANEWISE_RETURN_IF_ERROR(InContext(expected[i].name, CheckFloats(other)));
    shape[ChannelAxis(program, shape)] = expected[i].width;
    if (other.shape != shape) {
      return Invalid(expected[i].name, ": got shape ", ShapeString(other.shape), ", expected ",
                     ShapeString(shape));
    }
  }
  return absl::OkStatus();
}

struct Signal {
  int64_t batch;
  int64_t length;
};

Signal SignalOf(const Program& program, const TensorView& x) {
  if (x.shape.size() != 3) return {1, x.elements() / program.shapes[0].width.size()};
  return {x.shape[0], x.shape[program.options.channels_first ? 2 : 1]};
}

// The size that every value has reached after `length` rows of x.
absl::StatusOr<graph::Progress> ProgressAfter(const Program& program, int64_t length, bool ended) {
  absl::InlinedVector<graph::Size, 2> inputs;
  for (const int input : program.region.inputs())
    inputs.push_back({length, program.shapes[input].width.size()});
  return program.region.ProgressAfter(inputs, ended);
}

// Sets `chunk` to go on from where `state` left off. Returns how many rows of x came before it.
absl::StatusOr<int64_t> Resume(const Program& program, absl::string_view state,
                               const StreamShape& stream, graph::Chunk& chunk) {
  LANEWISE_ASSIGN_OR_RETURN(const StreamPosition position, OpenState(state, stream));
  LANEWISE_ASSIGN_OR_RETURN(chunk.before, ProgressAfter(program, position.consumed, false));
  LANEWISE_RETURN_IF_ERROR(
      CheckStateSize(state, program.region.StateFloats(chunk.before, chunk.batch)));
  chunk.old_state = position.history;
  return position.consumed;
}

absl::Status CheckLongEnough(const graph::Chunk& chunk, const Shape& x) {
  for (const graph::WiredNode& wired : chunk.region.nodes()) {
    if (const graph::Size size = chunk.added(wired.result); size.length > 0 && size.width > 0)
      continue;
    return Invalid("x: got shape ", ShapeString(x), ", which is too short for ", wired.label,
                   " to give any output");
  }
  return absl::OkStatus();
}

// One of the tensors that the caller gets: a range of the channels of a signal.
struct OutputPart {
  int signal;
  Range channels;
  DType dtype;
};

absl::InlinedVector<OutputPart, 2> OutputsOf(const Program& program, const graph::Chunk& chunk,
                                             DType dtype) {
  absl::InlinedVector<OutputPart, 2> parts;
  for (const int signal : program.region.outputs()) {
    const int64_t width = chunk.after[signal].width;
    if (program.picks && parts.empty()) {
      parts = {{signal, {0, width / 2}, DType::kI32}, {signal, {width / 2, width}, DType::kF32}};
    } else {
      parts.push_back({signal, {0, width}, dtype});
    }
  }
  return parts;
}

// Allocates the outputs and runs the chunk. If `state_bytes` is not 0, this also writes the new
// state's rows, and the caller must then seal that state.
absl::StatusOr<ChainOutput> RunChunk(const Program& program, graph::Chunk& chunk,
                                     const ChainInput& input, DType dtype, int64_t state_bytes,
                                     graph::Workspace& workspace) {
  const bool first = program.options.channels_first;
  const auto parts = OutputsOf(program, chunk, dtype);
  int64_t output_bytes = state_bytes;
  for (const OutputPart& part : parts)
    output_bytes += graph::Bounded({chunk.batch, chunk.added(part.signal).length,
                                    part.channels.size(), DTypeSize(part.dtype)});
  LANEWISE_RETURN_IF_ERROR(workspace.Plan({.output_bytes = output_bytes}));
  LANEWISE_RETURN_IF_ERROR(workspace.Plan(CostOf(chunk, workspace)));

  for (const int signal : program.region.inputs()) {
    const TensorView& tensor = signal == 0 ? input.x : input.others[signal - 1];
    chunk.inputs.push_back(
        graph::Port::Of(tensor.dtype, tensor.bytes.data(), chunk.added(signal), first));
  }
  ChainOutput output = {.state = Tensor::Unfilled(DType::kU8, {state_bytes})};
  if (state_bytes > 0) chunk.new_state = HistoryOf(output.state);
  output.values.reserve(parts.size() + 1);
  for (const OutputPart& part : parts) {
    const graph::Size size = {chunk.added(part.signal).length, part.channels.size()};
    Shape shape = input.x.shape;
    shape[ChannelAxis(program, shape)] = size.width;
    if (shape.size() == 3) shape[first ? 2 : 1] = size.length;
    LANEWISE_RETURN_IF_ERROR(InContext("y", ByteSize(DType::kF32, shape).status()));
    const Tensor& tensor = output.values.emplace_back(Tensor::Unfilled(part.dtype, shape));
    // Copying floats keeps their bits, so it serves for indices too.
    graph::Port port = graph::Port::Of(part.dtype == DType::kI32 ? DType::kF32 : part.dtype,
                                       tensor.bytes.data(), size, first);
    port.channels = part.channels;
    chunk.outputs.push_back({part.signal, port});
  }
  LANEWISE_RETURN_IF_ERROR(Run(chunk, workspace));
  return output;
}

}  // namespace

Chain::Chain(Program program) : program_(std::move(program)) {
  // The fingerprint covers everything that decides a state's layout. Callers have stored states
  // that carry it, so the way it is computed must not change.
  const DepthwiseKernels& kernels = DepthwiseKernelsFor(program_.options.isa);
  const graph::Region& region = program_.region;
  for (const graph::Stage& stage : region.stages()) {
    const graph::WiredNode& first = region.nodes()[stage.begin];
    for (const graph::Stage::Read& read : stage.reads) {
      const uint64_t parts[] = {static_cast<uint64_t>(first.result),
                                static_cast<uint64_t>(read.signal), first.node->fingerprint()};
      fingerprint_ = kernels.hash(parts, sizeof(parts), fingerprint_);
    }
  }
}

absl::StatusOr<Chain> Chain::Build(std::vector<ChainStep> steps, const ChainOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_ASSIGN_OR_RETURN(Program program, chain::Resolve(std::move(steps), options));
  return Chain(std::move(program));
}

absl::StatusOr<ChainOutput> Chain::Apply(const ChainInput& input, ThreadPool& pool,
                                         const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckX(program_, row_wise(), input.x)));
  LANEWISE_RETURN_IF_ERROR(CheckOthers(program_, input));
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, OutputType(input.output_dtype, input.x.dtype));
  const bool chunked = input.stream || input.final || !input.state.empty();
  if (chunked && !streams())
    return Invalid("stream, state and final: a chain with a matmul step cannot be streamed");
  if (!input.state.empty() && !program_.convolves)
    return Invalid("state: is given, but a chain without convolutions keeps none");
  const auto [batch, length] = SignalOf(program_, input.x);
  if (length > Axis::kMaxLength)
    return Invalid("x: got shape ", ShapeString(input.x.shape), ", expected at most 2^40 steps");

  const DepthwiseKernels& kernels = DepthwiseKernelsFor(program_.options.isa);
  const StreamShape stream = {
      .kernels = kernels,
      .fingerprint = kernels.hash(input.owner.data(), std::ssize(input.owner), fingerprint_),
      .batch = batch,
      .channels = program_.shapes[0].width.size(),
      .op = "chain"};
  const graph::Region& region = program_.region;
  graph::Chunk chunk = {region, batch, graph::Progress(region.signals().size())};
  int64_t consumed = 0;
  if (!input.state.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(consumed,
                              InContext("state", Resume(program_, input.state, stream, chunk)));
  }
  consumed += length;
  const bool continues = program_.convolves && chunked && !input.final;
  LANEWISE_ASSIGN_OR_RETURN(chunk.after,
                            InContext("x", ProgressAfter(program_, consumed, !continues)));
  if (!streams() || (!chunked && length > 0))
    LANEWISE_RETURN_IF_ERROR(CheckLongEnough(chunk, input.x.shape));

  const int64_t state_bytes = continues ? StateBytesFor(region.StateFloats(chunk.after, batch)) : 0;
  graph::Workspace workspace(program_.options.isa, pool, limits);
  LANEWISE_ASSIGN_OR_RETURN(ChainOutput output,
                            RunChunk(program_, chunk, input, dtype, state_bytes, workspace));
  if (continues) SealState(stream, consumed, output.state);
  return output;
}

int64_t Chain::Work(const TensorView& x) const {
  if (!CheckX(program_, row_wise(), x).ok()) return 0;
  const auto [batch, length] = SignalOf(program_, x);
  auto after = ProgressAfter(program_, std::min(length, Axis::kMaxLength), !streams());
  if (!after.ok()) return 0;
  ThreadPool alone(1);
  const Limits limits;
  return CostOf({program_.region, batch, graph::Progress(after->size()), *after},
                graph::Workspace(program_.options.isa, alone, limits))
      .multiply_adds;
}

}  // namespace lanewise
