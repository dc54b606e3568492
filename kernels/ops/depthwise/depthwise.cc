#include "kernels/ops/depthwise/depthwise.h"

#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/depthwise/convolution.h"
#include "kernels/ops/values/values.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(DepthwiseKernels)

namespace {

// Checks x against the filter, and copies its sizes and its data pointer into `call`.
absl::Status ReadInput(const TensorView& x, Convolution& call) {
  LANEWISE_RETURN_IF_ERROR(CheckFloats(x));
  const Filter& filter = call.filter;
  const Shape& shape = x.shape;
  const bool ranked = std::ssize(shape) == filter.dims + 2;
  call.channels = ranked ? shape[filter.channels_last ? filter.dims + 1 : 1] : 0;
  if (const int64_t channels = filter.input_channels(); call.channels != channels) {
    const char* axes = filter.dims == 1 ? "L" : "H, W";
    const bool divides = !filter.multiplier && call.channels > 0 && channels % call.channels == 0;
    return Invalid(
        "got shape ", ShapeString(shape), ", expected ",
        filter.channels_last ? absl::StrCat("[B, ", axes, ", ", channels, "]")
                             : absl::StrCat("[B, ", channels, ", ", axes, "]"),
        divides ? absl::StrCat(", unless the model sets multiplier ", channels / call.channels)
                : "");
  }
  const int first_axis = filter.channels_last ? 1 : 2;
  call.batch = shape[0];
  call.height = filter.dims == 2 ? shape[first_axis] : 1;
  call.width = shape[first_axis + filter.dims - 1];
  if (std::max(call.height, call.width) > Axis::kMaxLength) {
    return Invalid("got shape ", ShapeString(shape), ", expected axes of at most 2^40");
  }
  call.x = {x.dtype, x.bytes.data(),
            filter.channels_last ? call.channels : call.height * call.width};
  return absl::OkStatus();
}

// Writes the latest `steps` inputs to `history`: what remains of the old history, then the end of
// x.
void KeepHistory(const Convolution& call, int64_t steps, float* history) {
  const int64_t fresh = std::min(steps, call.width);
  const int64_t old_floats = (steps - fresh) * call.channels;
  for (int64_t item = 0; steps > 0 && item < call.batch; ++item) {
    const int64_t first = item * steps * call.channels;
    if (call.position.history != nullptr) {
      std::copy_n(call.position.history + first + fresh * call.channels, old_floats,
                  history + first);
    } else {
      std::fill_n(history + first, old_floats, 0.0F);
    }
    call.Gather(item, {call.width - fresh, call.width}, 0, call.channels,
                history + first + old_floats, call.channels);
  }
}

Convolution ConvolutionOf(Isa isa, const Filter& filter, const DepthwiseSpan& steps) {
  return {.kernels = DepthwiseKernelsFor(isa),
          .values = ValueKernelsFor(isa),
          .filter = filter,
          .batch = steps.batch,
          .channels = steps.channels,
          .height = 1,
          .width = steps.count,
          .position = steps.position,
          .out_height = 1,
          .out_columns = steps.outputs,
          .x = {DType::kF32, steps.x, steps.channels},
          .y = {DType::kF32, steps.y, filter.channels}};
}

int64_t MultiplyAdds(const Filter& filter, int64_t outputs) {
  return SaturatingProduct(
      {outputs, filter.taps_per_output(), CeilDiv(kLineChannels, filter.channels)});
}

}  // namespace

Depthwise::Depthwise(Isa isa, Filter filter)
    : isa_(isa),
      filter_(std::move(filter)),
      fingerprint_(Fingerprint(DepthwiseKernelsFor(isa), filter_)) {}

absl::StatusOr<Depthwise> Depthwise::Pack(const DepthwiseWeights& weights,
                                          const DepthwiseOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_ASSIGN_OR_RETURN(Filter filter, Filter::From(weights, options));
  return Depthwise(options.isa, std::move(filter));
}

absl::StatusOr<DepthwiseOutput> Depthwise::Apply(const DepthwiseInput& input, ThreadPool& pool,
                                                 const Limits& limits) const {
  Convolution call = {DepthwiseKernelsFor(isa_), ValueKernelsFor(isa_), filter_};
  LANEWISE_RETURN_IF_ERROR(InContext("x", ReadInput(input.x, call)));
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, OutputType(input.output_dtype, input.x.dtype));
  const bool chunked = input.stream || input.final || !input.state.empty();
  if (chunked && filter_.dims == 2)
    return Invalid("stream, state and final: only a 1-D convolution can be streamed");
  const Axis& axis = filter_.width;
  const StreamShape stream = {call.kernels, fingerprint_, call.batch, call.channels,
                              axis.History()};
  if (!input.state.empty()) {
    LANEWISE_ASSIGN_OR_RETURN(call.position, InContext("state", ReadState(input.state, stream)));
  }

  const bool continues = chunked && !input.final;
  const int64_t consumed = call.position.consumed + call.width;
  call.out_height = filter_.height.Outputs(call.height);
  call.out_columns = {axis.SettledOutputs(call.position.consumed),
                      continues ? axis.SettledOutputs(consumed) : axis.Outputs(consumed)};
  const Shape shape =
      filter_.ShapeOf(call.batch, filter_.channels, call.out_height, call.out_columns.size());
  const int64_t count =
      SaturatingProduct({call.batch, filter_.channels, call.out_height, call.out_columns.size()});
  if (count == 0 && !chunked && input.x.elements() > 0) {
    return Invalid("x: got shape ", ShapeString(input.x.shape),
                   ", which with its padding is too short to give any output");
  }
  const int64_t state_bytes = continues ? stream.StateBytes() : 0;
  Cost cost = {
      .output_bytes =
          std::min(SaturatingProduct({count, DTypeSize(dtype)}), int64_t{1} << 62) + state_bytes,
      .multiply_adds = MultiplyAdds(filter_, count)};
  // Scratch is worked out only for a call of a sane size.
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));
  LANEWISE_RETURN_IF_ERROR(InContext("y", ByteSize(dtype, shape).status()));
  call.y = {dtype, nullptr,
            filter_.channels_last ? filter_.channels : call.out_height * call.out_columns.size()};
  if (count > 0) AddConvolutionCost(call, cost);
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));

  DepthwiseOutput output = {Tensor::Unfilled(dtype, shape),
                            Tensor::Unfilled(DType::kU8, {state_bytes})};
  call.supervisor = limits.supervisor;
  call.y.data = output.y.bytes.data();
  if (count > 0) LANEWISE_RETURN_IF_ERROR(Convolve(call, pool));
  if (continues) {
    KeepHistory(call, stream.history, HistoryOf(output.state));
    SealState(stream, consumed, output.state);
  }
  return output;
}

absl::Status Depthwise::ApplyTo(const DepthwiseSpan& steps, ThreadPool& pool,
                                Supervisor* supervisor) const {
  Convolution call = ConvolutionOf(isa_, filter_, steps);
  call.supervisor = supervisor;
  if (call.out_floats() > 0) LANEWISE_RETURN_IF_ERROR(Convolve(call, pool));
  if (steps.history != nullptr) KeepHistory(call, filter_.width.History(), steps.history);
  return absl::OkStatus();
}

Cost Depthwise::CostOf(const DepthwiseSpan& steps) const {
  const Convolution call = ConvolutionOf(isa_, filter_, steps);
  Cost cost = {.output_bytes = SaturatingProduct({call.out_floats(), sizeof(float)}),
               .multiply_adds = MultiplyAdds(filter_, call.out_floats())};
  if (call.out_floats() > 0) AddConvolutionCost(call, cost);
  return cost;
}

}  // namespace lanewise
