// ONNX's Conv and ConvTranspose. At load they read the attributes and pack the weights. In a call
// they work out the padding, and defer the work to a node of conv.cc.
#include <cstdint>
#include <vector>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

// Some files write a 1-D convolution as 2-D, with a kernel of one row or one column. This holds the
// attributes along the one spatial axis that matters. The other axis is called idle.
struct OneAxis {
  // Reads the attributes. If more than one axis matters, it makes the load fail and returns
  // nothing. `weight` may be null.
  static std::optional<OneAxis> Of(Setup& setup, const Value* weight, bool transposed);

  // Wraps an operator for [batch, channels, length], so that it takes tensors with the file's axes.
  Operator Around(Operator flat) const;

  int count = 1;      // How many spatial axes the file has.
  int along = 0;      // Which of them the convolution runs along.
  int64_t taps = -1;  // From kernel_shape, or -1 if the file leaves that out.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t output_padding = 0;
  std::optional<int64_t> output_length = std::nullopt;
  bool pointwise = false;  // Both axes are idle, so a call may take either as time.
};

// Runs a 1-D convolution on an input of four axes, of which `across` is the idle one. Each line
// along that axis becomes an item of a larger batch.
absl::StatusOr<Value> ConvolvedByLines(const OperatorCall& call, const Operator& flat, int across) {
  Value x = call.in(0);
  const Shape given = x.shape;
  const int64_t lines = given[across];
  if (lines != 1) {
    LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(x));
    LANEWISE_ASSIGN_OR_RETURN(x, Permuted(x, {0, across, 1, 5 - across}, call.workspace));
  }
  LANEWISE_ASSIGN_OR_RETURN(x, Reshaped(call, x, {given[0] * lines, given[1], given[5 - across]}));
  LANEWISE_ASSIGN_OR_RETURN(Value y, Applied(call, flat, {&x}));
  Shape shape = {given[0], y.shape[1], y.shape[2]};
  shape.insert(shape.begin() + (lines == 1 ? across : 1), lines);
  LANEWISE_ASSIGN_OR_RETURN(y, Reshaped(call, y, shape));
  if (lines == 1) return y;
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(y));
  return across == 2 ? Permuted(y, {0, 2, 1, 3}, call.workspace)
                     : Permuted(y, {0, 2, 3, 1}, call.workspace);
}

std::optional<OneAxis> OneAxis::Of(Setup& setup, const Value* weight, bool transposed) {
  using List = std::vector<int64_t>;
  const auto declared = setup.Get<List>("kernel_shape");
  const int64_t count = weight != nullptr ? weight->rank() - 2
                        : declared        ? std::ssize(*declared)
                                          : 1;
  bool fits = count == 1 || count == 2;
  const auto list = [&](const char* name, int64_t each, int64_t usual) {
    const size_t size = each * (fits ? count : 0);
    List values = setup.Get<List>(name).value_or(List(size, usual));
    fits = fits && values.size() == size;
    return values;
  };
  const List taps = list("kernel_shape", 1, -1);
  const List strides = list("strides", 1, 1);
  const List dilations = list("dilations", 1, 1);
  const List pads = list("pads", 2, 0);
  const List extra = transposed ? list("output_padding", 1, 0) : List(2, 0);
  // Exporters write output_shape with or without the batch and the channels.
  const List lengths = transposed ? setup.Get<List>("output_shape").value_or(List()) : List();
  const auto idle = [&](int axis) {
    return (weight != nullptr ? weight->shape[2 + axis] : taps[axis]) == 1 &&
           (taps[axis] == 1 || taps[axis] == -1) && strides[axis] == 1 && pads[axis] == 0 &&
           pads[2 + axis] == 0 && extra[axis] == 0 && lengths.empty();
  };
  if (!fits || (count == 2 && !idle(0) && !idle(1))) {
    setup.Lack("other than one spatial axis");
    return std::nullopt;
  }
  const int along = count == 2 && idle(0) ? 1 : 0;
  return OneAxis{.count = static_cast<int>(count),
                 .along = along,
                 .taps = taps[along],
                 .stride = strides[along],
                 .dilation = dilations[along],
                 .pad_start = pads[along],
                 .pad_end = pads[count + along],
                 .output_padding = extra[along],
                 .output_length = lengths.empty() ? std::nullopt : std::optional(lengths.back()),
                 .pointwise = count == 2 && idle(0) && idle(1)};
}

Operator OneAxis::Around(Operator flat) const {
  if (count == 1) return flat;
  Operator op = flat;
  op.defer = [own = *this,
              flat = std::move(flat)](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Shape& x = call.in(0).shape;
    if (x.size() != 4) return Invalid("got shape ", ShapeString(x), ", expected [N, C, H, W]");
    return SetOutput(call,
                     ConvolvedByLines(call, flat, own.pointwise && x[3] == 1 ? 3 : 3 - own.along));
  };
  return op;
}

// ONNX's attributes for padding. With SAME_UPPER, SAME_LOWER or an output_shape, the pads depend on
// the input's length, so each call works them out.
struct Padding {
  enum Rule : uint8_t { kExplicit, kSameUpper, kSameLower, kValid };

  bool fixed() const { return rule != kSameUpper && rule != kSameLower && !output_length; }

  absl::StatusOr<Axis> For(Axis axis, int64_t length) const {
    if (fixed()) return axis;
    const int64_t total =
        axis.transposed
            ? (length - 1) * axis.stride + axis.output_padding + axis.reach() + 1 -
                  output_length.value_or(length * axis.stride)
            : std::max<int64_t>(
                  (CeilDiv(length, axis.stride) - 1) * axis.stride + axis.reach() + 1 - length, 0);
    if (total <= -axis.stride)
      return Invalid("output_shape: is too long for an input of ", length, " steps");
    // Rows beyond the last that any tap reaches hold only the bias.
    const int64_t removed = std::max<int64_t>(total, 0);
    axis.pad_start = rule == kSameUpper ? removed / 2 : removed - removed / 2;
    axis.pad_end = total - axis.pad_start;
    return axis;
  }

  Rule rule;
  std::optional<int64_t> output_length;
};

std::string SchemeOf(const ConvTiling& tiling) {
  if (tiling.scheme == ConvScheme::kDirect) return "direct";
  // An FFT's tile has one more row at either end.
  return tiling.pairs > 0 ? absl::StrCat("FFT of ", tiling.planes - 2)
                          : absl::StrCat("Winograd of ", tiling.planes);
}

absl::StatusOr<Operator> MakeConvolution(Setup& setup, bool transposed) {
  const Value* given = setup.constant(1);
  const std::optional<OneAxis> one = OneAxis::Of(setup, given, transposed);
  const int64_t groups = setup.Int("group", 1);
  const auto rule = static_cast<Padding::Rule>(
      setup.Choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}));
  const bool constant = given != nullptr && (!setup.has(2) || setup.constant(2) != nullptr);
  if (!constant) setup.Lack("weights that are not constants");
  if (!one || !constant || given->dtype != DType::kF32) return Operator();
  const Padding padding = {rule, one->output_length};
  const ConvOptions options = {.isa = setup.isa(),
                               .stride = one->stride,
                               .dilation = one->dilation,
                               .pad_start = rule == Padding::kExplicit ? one->pad_start : 0,
                               .pad_end = rule == Padding::kExplicit ? one->pad_end : 0,
                               .groups = groups,
                               .transposed = transposed,
                               .output_padding = one->output_padding};
  const TensorView weight = {DType::kF32,
                             {given->shape[0], given->shape[1], given->shape[2 + one->along]},
                             given->view().bytes};
  if (one->taps != -1 && one->taps != weight.shape[2])
    return Invalid("kernel_shape: got ", one->taps, " for a weight of ", ShapeString(given->shape));
  if (padding.output_length.value_or(1) < 1 || padding.output_length > Axis::kMaxLength)
    return Invalid("output_shape: got ", *padding.output_length, ", expected 1 to 2^40");

  std::optional<TensorView> bias;
  if (setup.has(2)) bias = setup.constant(2)->view();
  std::shared_ptr<const Conv> conv;
  std::shared_ptr<const Depthwise> depthwise;
  LANEWISE_ASSIGN_OR_RETURN(const ConvShape shape, Conv::ShapeOf(weight, options));
  Operator op = {.packed_from = 1};
  if (shape.groups > 1 && shape.inputs == shape.groups && padding.fixed() &&
      options.output_padding < std::max(options.stride, options.dilation)) {
    LANEWISE_ASSIGN_OR_RETURN(
        Depthwise packed,
        Depthwise::Pack({weight, false, bias}, {.isa = options.isa,
                                                .stride = {options.stride},
                                                .dilation = {options.dilation},
                                                .pads = {options.pad_start, options.pad_end},
                                                .channels_last = true,
                                                .multiplier = shape.outputs / shape.inputs,
                                                .transposed = transposed,
                                                .output_padding = options.output_padding}));
    depthwise = std::make_shared<Depthwise>(std::move(packed));
  } else {
    LANEWISE_ASSIGN_OR_RETURN(Conv packed, Conv::Pack({weight, bias}, options));
    conv = std::make_shared<Conv>(std::move(packed));
  }
  op.bytes = conv != nullptr ? conv->bytes() : depthwise->bytes();
  op.summary = absl::StrCat(shape.inputs, " to ", shape.outputs, ", ", weight.shape[2], "-tap, ",
                            conv != nullptr ? SchemeOf(conv->tiling()) : "depthwise");
  op.row_work = weight.elements();
  op.lengthening = transposed ? options.stride : 1;
  op.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Shape& x = call.in(0).shape;
    if (x.size() != 3 || x[1] != shape.inputs)
      return Invalid("got shape ", ShapeString(x), ", expected [N, ", shape.inputs, ", L]");
    LANEWISE_RETURN_IF_ERROR(CheckConvLength(x[2]));
    LANEWISE_ASSIGN_OR_RETURN(const Axis axis, padding.For(shape.axis, x[2]));
    if (axis.Outputs(x[2]) == 0)
      return Invalid("got shape ", ShapeString(x), ", which is too short to give any output");
    return call.Defer(conv != nullptr ? ConvNode(conv, axis) : DepthwiseNode(depthwise),
                      call.inputs, 1, x);
  };
  return one->Around(std::move(op));
}

}  // namespace

absl::StatusOr<Operator> MakeConv(Setup& setup) {
  return MakeConvolution(setup, /*transposed=*/false);
}
absl::StatusOr<Operator> MakeConvTranspose(Setup& setup) {
  return MakeConvolution(setup, /*transposed=*/true);
}

}  // namespace lanewise::graph
