#include "kernels/ops/conv/conv.h"

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/float_mode.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(ConvKernels)

namespace {

absl::Status CheckOption(const char* name, int64_t value, int64_t least) {
  if (value >= least && value <= ConvOptions::kMaxOption) return absl::OkStatus();
  return Invalid(name, ": got ", value, ", expected ", least, " to ", ConvOptions::kMaxOption);
}

}  // namespace

absl::StatusOr<ConvShape> Conv::ShapeOf(const TensorView& weight, const ConvOptions& options) {
  LANEWISE_RETURN_IF_ERROR(CheckOption("stride", options.stride, 1));
  LANEWISE_RETURN_IF_ERROR(CheckOption("dilation", options.dilation, 1));
  LANEWISE_RETURN_IF_ERROR(CheckOption("pads", options.pad_start, 0));
  LANEWISE_RETURN_IF_ERROR(CheckOption("pads", options.pad_end, 0));
  LANEWISE_RETURN_IF_ERROR(CheckOption("groups", options.groups, 1));
  LANEWISE_RETURN_IF_ERROR(CheckOption("output_padding", options.output_padding, 0));
  if (options.output_padding > 0 && !options.transposed)
    return Invalid("output_padding: is given, but the convolution is not transposed");
  LANEWISE_RETURN_IF_ERROR(CheckOption("frame_rows", options.frame_rows, 0));
  LANEWISE_RETURN_IF_ERROR(InContext("weight", CheckFloats(weight)));
  const Shape& axes = weight.shape;
  if (axes.size() != 3 || weight.elements() == 0 || axes[0] % options.groups != 0) {
    return Invalid("weight: got shape ", ShapeString(axes), ", expected ",
                   options.transposed ? "[inputs, outputs" : "[outputs, inputs",
                   options.groups > 1 ? absl::StrCat(" / ", options.groups) : "", ", K]",
                   options.groups > 1 ? ", with a first axis that the groups divide" : "");
  }
  LANEWISE_RETURN_IF_ERROR(CheckOption("weight: taps", axes[2], 1));
  LANEWISE_RETURN_IF_ERROR(
      CheckOption("dilation: from the first tap to the last", (axes[2] - 1) * options.dilation, 0));
  const int64_t other = SaturatingProduct({axes[1], options.groups});
  LANEWISE_RETURN_IF_ERROR(CheckOption("weight: channels", std::max(axes[0], other), 1));
  return ConvShape{.axis = {axes[2], options.stride, options.dilation, options.pad_start,
                            options.pad_end, options.output_padding, options.transposed},
                   .groups = options.groups,
                   .inputs = options.transposed ? axes[0] : other,
                   .outputs = options.transposed ? other : axes[0]};
}

absl::StatusOr<Conv> Conv::Pack(const ConvWeights& weights, const ConvOptions& options) {
  const ScopedIeeeMode mode;
  LANEWISE_RETURN_IF_ERROR(CheckSupported(options.isa));
  LANEWISE_ASSIGN_OR_RETURN(const ConvShape shape, ShapeOf(weights.weight, options));
  LANEWISE_ASSIGN_OR_RETURN(
      const auto bias, InContext("bias", PerOutput(weights.bias, shape.outputs, shape.outputs)));
  LANEWISE_RETURN_IF_ERROR(InContext("weight", CheckFinite(weights.weight)));
  const Axis& axis = shape.axis;
  const bool causal = axis.transposed
                          ? axis.pad_start == 0 && axis.pad_end == axis.reach() + 1 - axis.stride
                          : axis.stride == 1 && axis.pad_start == axis.reach() && axis.pad_end == 0;
  if (options.frame_rows > 0 && (!causal || axis.output_padding > 0))
    return Invalid("frame_rows: is given, but the convolution is not causal");
  const ConvTiling tiling(shape, options.scheme, options.frame_rows);
  LANEWISE_ASSIGN_OR_RETURN(PackedConv packed, PackedConv::From(weights.weight, bias, shape, tiling,
                                                                ConvKernelsFor(options.isa)));
  return Conv(options.isa, shape, tiling, std::move(packed));
}

absl::StatusOr<Tensor> Conv::Apply(const TensorView& x, ThreadPool& pool,
                                   const Limits& limits) const {
  LANEWISE_RETURN_IF_ERROR(InContext("x", CheckFloats(x)));
  if (x.dtype != DType::kF32 || x.shape.size() != 3 || x.shape[2] != shape_.inputs ||
      x.shape[1] > Axis::kMaxLength) {
    return Invalid("x: got ", DTypeName(x.dtype), " ", ShapeString(x.shape),
                   ", expected f32 [B, L, ", shape_.inputs, "] with L at most 2^40");
  }
  const int64_t length = x.shape[1];
  ConvRows rows = {shape_.axis, {0, length}, {0, shape_.axis.Outputs(length)}};
  const Shape shape = {x.shape[0], rows.outputs.end, shape_.outputs};
  Cost cost = CostOf(rows, {});
  LANEWISE_ASSIGN_OR_RETURN(cost.output_bytes, InContext("y", ByteSize(DType::kF32, shape)));
  cost.multiply_adds = SaturatingProduct({cost.multiply_adds, shape[0]});
  LANEWISE_RETURN_IF_ERROR(limits.Check(cost));

  Tensor y = Tensor::Unfilled(DType::kF32, shape);
  for (int64_t item = 0; !y.bytes.empty() && item < shape[0]; ++item) {
    rows.x = reinterpret_cast<const float*>(x.bytes.data()) + item * length * shape_.inputs;
    rows.y = y.mutable_values<float>().data() + item * shape[1] * shape_.outputs;
    LANEWISE_RETURN_IF_ERROR(ApplyTo({rows}, {}, pool, limits.supervisor));
  }
  return y;
}

}  // namespace lanewise
