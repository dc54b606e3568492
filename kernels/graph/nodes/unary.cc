// Functions of one value, element by element.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/operator.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise::graph {
namespace {

class MathNode final : public Node {
 public:
  MathNode(MathFunction function, float slope) : function_(function), slope_(slope) {}

  Pointwise pointwise() const override {
    if (function_ != MathFunction::kLeakyRelu) return {};
    return {.kind = Pointwise::Kind::kLeakyRelu, .scalar = slope_};
  }
  absl::Status Run(const NodeCall& call) const override {
    MathKernelsFor(call.isa).apply(function_, slope_, call.inputs[0].data,
                                   call.rows() * call.result.width, call.result.data);
    return absl::OkStatus();
  }

 private:
  MathFunction function_;
  float slope_;
};

// Sets the output from an input that has its data.
using Mapping = std::function<absl::Status(const OperatorCall& call, const Value& x)>;

// If all the input's elements are one value, so are the output's. If the input is a signal and
// there is a node, the work is put off.
Operator Unary(const Mapping& map, const std::function<NodePtr()>& node = nullptr) {
  const auto defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Value& x = call.in(0);
    if (x.signal != nullptr && node)
      return call.Defer(node(), call.inputs, x.channel_axis, x.shape);
    if (!x.uniform) return false;
    LANEWISE_RETURN_IF_ERROR(map(call, {x.dtype, {}, x.data}));
    call.outputs[0]->shape = x.shape;
    return call.outputs[0]->uniform = true;
  };
  return {[=](const OperatorCall& call) { return map(call, call.in(0)); }, defer};
}

// A whole tensor goes through the node as one long row.
Operator FromNode(const std::function<NodePtr()>& node) {
  const auto map = [=](const OperatorCall& call, const Value& x) {
    LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(x.shape));
    const Rows row = {{0, 1}, x.elements(), reinterpret_cast<float*>(x.data.get())};
    return node()->Run({1,
                        {&row, 1},
                        {{0, 1}, x.elements(), y},
                        call.isa(),
                        call.workspace.pool(),
                        call.workspace.limits()});
  };
  return Unary(map, node);
}

Operator Math(MathFunction function, float slope = 0) {
  return FromNode([=] { return std::make_unique<MathNode>(function, slope); });
}

Operator Activating(Activation activation) {
  return FromNode([=] { return ActivationNode(activation); });
}

template <typename T, typename Function>
absl::Status MapEach(const OperatorCall& call, const Value& x, const Function& function) {
  LANEWISE_ASSIGN_OR_RETURN(T * y, call.NewOutputOf<T>(x.shape));
  std::transform(x.as<T>(), x.as<T>() + x.elements(), y, function);
  return absl::OkStatus();
}

template <typename Function>
Operator OnNumbers(Function function) {
  return Unary([=](const OperatorCall& call, const Value& x) {
    return WithNumber(x.dtype, [&]<typename T>(T) { return MapEach<T>(call, x, function); });
  });
}

// The lowest integer is its own negative.
template <typename T>
T Negated(T value) {
  return std::is_integral_v<T> && value == std::numeric_limits<T>::min() ? value : -value;
}

absl::Status RunClip(const OperatorCall& call) {
  return WithNumber(call.in(0).dtype, [&]<typename T>(T) {
    std::optional<T> bounds[2];
    for (const int i : {0, 1}) {
      if (!call.has(i + 1)) continue;
      LANEWISE_RETURN_IF_ERROR(CheckSingle(call.in(i + 1), i == 0 ? "min" : "max"));
      bounds[i] = *call.in(i + 1).as<T>();
    }
    const T least = bounds[0].value_or(std::numeric_limits<T>::lowest());
    const T most = bounds[1].value_or(std::numeric_limits<T>::max());
    return MapEach<T>(call, call.in(0),
                      [=](T value) { return std::min(std::max(value, least), most); });
  });
}

}  // namespace

absl::StatusOr<Operator> MakeSqrt(Setup& /*setup*/) { return Math(MathFunction::kSqrt); }
absl::StatusOr<Operator> MakeExp(Setup& /*setup*/) { return Math(MathFunction::kExp); }
absl::StatusOr<Operator> MakeLog(Setup& /*setup*/) { return Math(MathFunction::kLog); }
absl::StatusOr<Operator> MakeErf(Setup& /*setup*/) { return Math(MathFunction::kErf); }
absl::StatusOr<Operator> MakeSoftplus(Setup& /*setup*/) { return Math(MathFunction::kSoftplus); }
absl::StatusOr<Operator> MakeLeakyRelu(Setup& setup) {
  return Math(MathFunction::kLeakyRelu, setup.Get<float>("alpha").value_or(0.01F));
}

absl::StatusOr<Operator> MakeRelu(Setup& /*setup*/) { return Activating(Activation::kRelu); }
absl::StatusOr<Operator> MakeTanh(Setup& /*setup*/) { return Activating(Activation::kTanh); }
absl::StatusOr<Operator> MakeSigmoid(Setup& /*setup*/) { return Activating(Activation::kSigmoid); }
absl::StatusOr<Operator> MakeGelu(Setup& setup) {
  return Activating(setup.Choice("approximate", {"none", "tanh"}) == 0 ? Activation::kGelu
                                                                       : Activation::kGeluTanh);
}

absl::StatusOr<Operator> MakeNeg(Setup& /*setup*/) {
  return OnNumbers([](auto value) { return Negated(value); });
}
absl::StatusOr<Operator> MakeAbs(Setup& /*setup*/) {
  return OnNumbers([](auto value) { return std::signbit(value) ? Negated(value) : value; });
}
absl::StatusOr<Operator> MakeCeil(Setup& /*setup*/) {
  return Unary([](const OperatorCall& call, const Value& x) {
    return MapEach<float>(call, x, [](float value) { return std::ceil(value); });
  });
}
absl::StatusOr<Operator> MakeFloor(Setup& /*setup*/) {
  return Unary([](const OperatorCall& call, const Value& x) {
    return MapEach<float>(call, x, [](float value) { return std::floor(value); });
  });
}
absl::StatusOr<Operator> MakeClip(Setup& /*setup*/) { return Operator{RunClip}; }

}  // namespace lanewise::graph
