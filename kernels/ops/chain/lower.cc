// Checks each kind of step, and makes its node.
#include <cmath>
#include <limits>
#include <string>

#include "kernels/base/status_macros.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/ops/chain/program.h"
#include "kernels/ops/elementwise/elementwise.h"

namespace lanewise::chain {
namespace {

// Whether two axes can be equally long for some x. If in doubt it says yes, and the call checks.
bool MayMatch(const Extent& a, const Extent& b) {
  if (std::abs(a.rate - b.rate) > 1e-9 * a.rate) return false;
  return a.rounded || b.rounded || a.offset == b.offset;
}

// Formats an axis for an error message, as "512", "L" or "2L - 1".
std::string Text(const Extent& extent) {
  if (extent.fixed()) return absl::StrCat(extent.size());
  std::string text = extent.rate == 1 ? "L" : absl::StrCat(extent.rate, "L");
  if (extent.rounded) return "about " + text;
  if (extent.offset == 0) return text;
  return absl::StrCat(text, extent.offset < 0 ? " - " : " + ", std::abs(extent.offset));
}

std::string Text(const ValueShape& value) {
  return absl::StrCat("[", Text(value.length), ", ", Text(value.width), "]");
}

Extent After(const Axis& axis, const Extent& length) {
  if (length.fixed()) return Extent::Fixed(axis.Outputs(length.size()));
  const auto stride = static_cast<double>(axis.stride);
  const auto shrink = static_cast<double>(axis.reach() - axis.pad_start - axis.pad_end);
  if (!axis.transposed)
    return {length.rate / stride, length.offset - shrink, length.rounded || axis.stride > 1};
  return {length.rate * stride,
          (length.offset - 1) * stride + shrink + 1 + static_cast<double>(axis.output_padding),
          length.rounded};
}

// The op's key in a manifest.
const char* KeyOf(const ChainOp& op) {
  constexpr const char* kKeys[] = {"activation", "dense",  "depthwise", "sparse",   "heads",
                                   "layer_norm", "gate",   "scale",     "residual", "elementwise",
                                   "reduce",     "matmul", "conv"};
  static_assert(std::size(kKeys) == std::variant_size_v<ChainOp>);
  const auto* norm = std::get_if<NormStep>(&op);
  return norm != nullptr && !norm->centred ? "rms_norm" : kKeys[op.index()];
}

absl::Status CheckScale(const ScaleStep& op) {
  if (op.weight.empty() || op.bias.empty() || op.weight.size() == op.bias.size())
    return absl::OkStatus();
  return Invalid("bias: got ", op.bias.size(), " values, expected ", op.weight.size());
}

// A visitor that makes the node for each kind of op, and moves the op's weights into it. The input
// has already passed CheckWidth.
struct Lowering {
  using Result = absl::StatusOr<LoweredStep>;

  Result Same(graph::NodePtr node) const { return LoweredStep{std::move(node), a}; }
  Result Wide(int64_t width, graph::NodePtr node) const {
    return LoweredStep{std::move(node), {a.length, Extent::Fixed(width)}};
  }
  Result Along(const Axis& axis, int64_t width, graph::NodePtr node) const {
    const Extent length = After(axis, a.length);
    constexpr auto kMost = static_cast<double>(Axis::kMaxLength);
    if (length.fixed() ? length.offset > kMost : length.rate > kMost || length.rate < 1 / kMost)
      return Invalid("stride: with those before it, changes the length by more than 2^40 times");
    if (length.fixed() && length.size() == 0)
      return Invalid("weight: is too long for an input of shape ", Text(a));
    return LoweredStep{std::move(node), {length, Extent::Fixed(width)}};
  }

  Result operator()(Activation op) const { return Same(graph::ActivationNode(op)); }
  Result operator()(const ResidualStep& /*op*/) const { return Same(graph::ResidualNode()); }
  Result operator()(ReduceOp op) const { return Wide(1, graph::ReduceNode(op)); }

  Result operator()(Dense& op) const {
    const int64_t width = op.outputs();
    return Wide(width, graph::DenseNode(std::move(op)));
  }

  Result operator()(Heads& op) const {
    const int64_t width = op.shape().heads;
    return Wide(width, graph::HeadsNode(std::move(op)));
  }

  Result operator()(Conv& op) const {
    const auto conv = std::make_shared<const Conv>(std::move(op));
    return Along(conv->shape().axis, conv->shape().outputs,
                 graph::ConvNode(conv, conv->shape().axis));
  }

  Result operator()(Depthwise& op) const {
    const auto depthwise = std::make_shared<const Depthwise>(std::move(op));
    const Filter& filter = depthwise->filter();
    if (filter.dims != 1) return Invalid("weight: got a 2-D kernel, expected a 1-D one");
    if (!filter.channels_last) return Invalid("channels_last: must be set inside a chain");
    return Along(filter.width, filter.channels, graph::DepthwiseNode(depthwise));
  }

  Result operator()(Sparse& op) const {
    const SparseOptions& options = op.options();
    if (options.transposed) return Invalid("x_layout: got KN, but a chain's values are rows");
    if (options.quantization.y_scale || options.quantization.y_zero_point) {
      return Invalid(options.quantization.y_scale ? "y_scale" : "y_zero_point",
                     ": is given, but a chain's values are f32");
    }
    LANEWISE_RETURN_IF_ERROR(
        ChooseRule(options.quantization, DType::kF32, options.relu, op.packed()).status());
    const int64_t width = op.packed().outputs;
    return Wide(width, graph::SparseNode(std::move(op)));
  }

  Result operator()(ScaleStep& op) const {
    if (op.weight.empty() && op.bias.empty()) return Invalid("weight: missing, as is the bias");
    LANEWISE_RETURN_IF_ERROR(CheckScale(op));
    return Same(graph::ScaleNode(graph::Channels::Of(std::move(op.weight)),
                                 graph::Channels::Of(std::move(op.bias))));
  }

  Result operator()(NormStep& op) const {
    if (op.epsilon < 0 || op.epsilon > std::numeric_limits<float>::max() || std::isnan(op.epsilon))
      return Invalid("epsilon: got ", op.epsilon, ", expected 0 or more, within the range of f32");
    LANEWISE_RETURN_IF_ERROR(CheckScale(op.affine));
    return Same(graph::NormNode(op.centred, static_cast<float>(op.epsilon),
                                graph::Channels::Of(std::move(op.affine.weight)),
                                graph::Channels::Of(std::move(op.affine.bias))));
  }

  Result operator()(const GateStep& op) const {
    if (b != nullptr) return Same(graph::GateNode(op.activation, op.swap));
    if (!a.width.fixed() || a.width.size() % 2 != 0)
      return Invalid("by: missing, and an input of ", Text(a.width), " channels has no halves");
    return Wide(a.width.size() / 2, op.swap
                                        ? graph::HalvesGateNode(Activation::kNone, op.activation)
                                        : graph::HalvesGateNode(op.activation, Activation::kNone));
  }

  Result operator()(const ElementwiseStep& op) const {
    const TensorView none = {DType::kF32, {0}, {}};
    ElementwiseInput input = {.op = op.op, .a = none, .scalar = op.scalar};
    if (b != nullptr) input.b = none;
    ThreadPool alone(1);
    LANEWISE_RETURN_IF_ERROR(ElementwiseInto(input, {}, alone));
    return Same(graph::ElementwiseNode(op.op, op.scalar));
  }

  Result operator()(const MatmulStep& op) const {
    if (!MayMatch(op.transpose_a ? a.length : a.width, op.transpose_b ? b->width : b->length)) {
      return Invalid("b: got shape ", Text(*b), op.transpose_b ? ", transposed" : "",
                     ", which cannot multiply an input of shape ", Text(a),
                     op.transpose_a ? ", transposed" : "");
    }
    return LoweredStep{
        graph::MatmulNode(op.transpose_a, op.transpose_b),
        {op.transpose_a ? a.width : a.length, op.transpose_b ? b->length : b->width}};
  }

  const ValueShape& a;
  const ValueShape* b;
};

absl::Status CheckWidth(const ChainOp& op, const Extent& width) {
  const std::optional<int64_t> wanted = WidthFor(op);
  if (!wanted || (width.fixed() && width.size() == *wanted)) return absl::OkStatus();
  // A depthwise step may leave out its channel multiplier. It then follows from the channels of its
  // input, which the steps before it have fixed.
  constexpr int64_t kMostImpliedMultiplier = 8;
  const auto* depthwise = std::get_if<Depthwise>(&op);
  if (depthwise != nullptr && !depthwise->filter().multiplier && width.fixed() &&
      *wanted % width.size() == 0 && *wanted / width.size() <= kMostImpliedMultiplier) {
    return absl::OkStatus();
  }
  const auto* norm = std::get_if<NormStep>(&op);
  const auto* scale = norm != nullptr ? &norm->affine : std::get_if<ScaleStep>(&op);
  return Invalid(KeyOf(op), scale != nullptr && scale->weight.empty() ? ".bias" : ".weight",
                 ": is for ", *wanted, " channels, but the step's input has ", Text(width));
}

absl::Status CheckOperand(const ChainOp& op, const ValueShape& a, const ValueShape* b) {
  const bool matmul = std::holds_alternative<MatmulStep>(op);
  if (b == nullptr) {
    const bool needed = matmul || std::holds_alternative<ResidualStep>(op);
    return needed ? Invalid("missing, expected the name of a value") : absl::OkStatus();
  }
  if (matmul) return absl::OkStatus();
  if (!std::holds_alternative<ResidualStep>(op) && !std::holds_alternative<GateStep>(op) &&
      !std::holds_alternative<ElementwiseStep>(op)) {
    return Invalid("takes no second value");
  }
  if (MayMatch(a.length, b->length) && MayMatch(a.width, b->width)) return absl::OkStatus();
  return Invalid("got a value of shape ", Text(*b), ", expected ", Text(a),
                 " as the step's input has");
}

}  // namespace

const char* OperandKeyOf(const ChainOp& op) {
  return std::holds_alternative<GateStep>(op)          ? "gate.by"
         : std::holds_alternative<ElementwiseStep>(op) ? "elementwise.b"
         : std::holds_alternative<MatmulStep>(op)      ? "matmul.b"
                                                       : KeyOf(op);
}

std::optional<int64_t> WidthFor(const ChainOp& op) {
  if (const auto* dense = std::get_if<Dense>(&op)) return dense->inputs();
  if (const auto* conv = std::get_if<Conv>(&op)) return conv->shape().inputs;
  if (const auto* sparse = std::get_if<Sparse>(&op)) return sparse->packed().inputs;
  if (const auto* heads = std::get_if<Heads>(&op)) return heads->shape().width;
  if (const auto* depthwise = std::get_if<Depthwise>(&op))
    return depthwise->filter().input_channels();
  const auto* norm = std::get_if<NormStep>(&op);
  const auto* scale = norm != nullptr ? &norm->affine : std::get_if<ScaleStep>(&op);
  if (scale == nullptr || (scale->weight.empty() && scale->bias.empty())) return std::nullopt;
  return std::ssize(scale->weight.empty() ? scale->bias : scale->weight);
}

absl::StatusOr<LoweredStep> Lower(ChainOp op, const ValueShape& a, const ValueShape* b) {
  LANEWISE_RETURN_IF_ERROR(CheckWidth(op, a.width));
  LANEWISE_RETURN_IF_ERROR(InContext(OperandKeyOf(op), CheckOperand(op, a, b)));
  const auto* reduce = std::get_if<ReduceOp>(&op);
  if (reduce != nullptr && *reduce != ReduceOp::kSum && *reduce != ReduceOp::kMax &&
      *reduce != ReduceOp::kMin && *reduce != ReduceOp::kSumSquares) {
    return Invalid("reduce: gives integers, expected sum, max, min or sum_squares");
  }
  absl::StatusOr<LoweredStep> result = std::visit(Lowering{a, b}, op);
  if (result.ok()) return result;
  return Invalid(KeyOf(op), ".", result.status().message());
}

}  // namespace lanewise::chain
