// The operators that apply a function to each element of one value: activations, math functions,
// rounding and Clip.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/nodes/strided.h"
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

// Sets the call's output to the function of `x`, which is plain.
using Mapping = std::function<absl::Status(const OperatorCall& call, const Value& x)>;

// Makes an elementwise operator. If the input is a signal and there is a `node`, the work is
// deferred. If the input is uniform, the function is applied once and the output is uniform too.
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

// Makes an elementwise operator from its node. A tensor that is not a signal goes through the node
// as one long row.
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
  return ThroughUnitAxis(Unary(map, node));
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
Operator OnFloats(Function function) {
  return Unary(
      [=](const OperatorCall& call, const Value& x) { return MapEach<float>(call, x, function); });
}

template <typename Function>
Operator OnNumbers(Function function) {
  return Unary([=](const OperatorCall& call, const Value& x) {
    return WithNumber(x.dtype, [&]<typename T>(T) { return MapEach<T>(call, x, function); });
  });
}

// Negates a value. The lowest integer wraps around to itself.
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

absl::StatusOr<bool> DeferClip(const OperatorCall& call) {
  Value& x = call.in(0);
  std::optional<float> bounds[] = {std::numeric_limits<float>::lowest(),
                                   std::numeric_limits<float>::max()};
  for (const int i : {0, 1}) {
    if (!call.has(i + 1)) continue;
    bounds[i] = call.in(i + 1).elements() == 1 ? call.in(i + 1).scalar() : std::nullopt;
  }
  if (x.signal == nullptr || !bounds[0] || !bounds[1] || !(*bounds[0] <= *bounds[1])) return false;
  return call.Defer(ClampNode(*bounds[0], *bounds[1]), {&x}, x.channel_axis, x.shape);
}

// The second and third inputs are the frequencies and the gains. They have the same shape, in which
// exactly one axis is longer than 1.
absl::StatusOr<bool> DeferSnake(const OperatorCall& call) {
  Value x = call.in(0);
  const Shape& own = call.in(1).shape;
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(x.shape, own));
  if (ElementsOf(shape) == 0) return SetOutput(call, NewValue(DType::kF32, shape, call.workspace));
  if (x.shape != shape) {
    LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(x));
    LANEWISE_ASSIGN_OR_RETURN(const Value spread, NewValue(DType::kF32, shape, call.workspace));
    CopyStrided(DType::kF32, shape, Strided::Of(x, shape), Strided::Of(spread), call.workspace);
    x = spread;
  }
  const int64_t width = call.in(1).elements();
  const int64_t later_axes = own.end() - std::find(own.begin(), own.end(), width) - 1;
  const int64_t inner = ElementsOf(absl::MakeConstSpan(shape).last(later_axes));
  const bool last = later_axes == 0;
  if (!last) {
    LANEWISE_ASSIGN_OR_RETURN(x, Reshaped(call, x, {x.elements() / width / inner, width, inner}));
  }
  LANEWISE_ASSIGN_OR_RETURN(
      Value y, call.deferred.Add(SnakeNode(ChannelsOf(call.in(1)), ChannelsOf(call.in(2))), {&x},
                                 last ? x.rank() - 1 : 1, x.shape, call.label));
  return SetOutput(call, Reshaped(call, y, shape));
}

}  // namespace

absl::StatusOr<Operator> MakeSin(Setup& /*setup*/) { return Math(MathFunction::kSin); }
absl::StatusOr<Operator> MakeCos(Setup& /*setup*/) { return Math(MathFunction::kCos); }
absl::StatusOr<Operator> MakeAtan(Setup& /*setup*/) { return Math(MathFunction::kAtan); }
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

absl::StatusOr<Operator> MakeElu(Setup& setup) {
  const float alpha = setup.Get<float>("alpha").value_or(1);
  Operator elu = Activating(Activation::kElu);
  if (alpha == 1) return elu;
  return Operator{.defer = [=, scale = Math(MathFunction::kLeakyRelu, alpha)](
                               const OperatorCall& call) -> absl::StatusOr<bool> {
    LANEWISE_ASSIGN_OR_RETURN(Value y, Applied(call, elu, {call.inputs[0]}));
    return SetOutput(call, Applied(call, scale, {&y}));
  }};
}
absl::StatusOr<Operator> MakeSwish(Setup& setup) {
  if (setup.Get<float>("alpha").value_or(1) != 1) setup.Lack("an alpha other than 1");
  return Activating(Activation::kSilu);
}
// x + gain * sin(frequency * x)^2, from x and those two constants. See patterns.cc.
absl::StatusOr<Operator> MakeSnake(Setup& /*setup*/) { return Operator{.defer = DeferSnake}; }

absl::StatusOr<Operator> MakeReciprocal(Setup& /*setup*/) {
  return Operator{.defer = [](const OperatorCall& call) {
    return SetOutput(call, Calculated(call, Sign::kOver, NumberValue(1), call.in(0)));
  }};
}
absl::StatusOr<Operator> MakeSign(Setup& /*setup*/) {
  return OnNumbers([]<typename T>(T value) {
    return value > 0 ? T{1} : value < 0 ? T{-1} : value;
  });
}
absl::StatusOr<Operator> MakeNeg(Setup& /*setup*/) {
  return OnNumbers([](auto value) { return Negated(value); });
}
absl::StatusOr<Operator> MakeAbs(Setup& /*setup*/) {
  return OnNumbers([](auto value) { return std::signbit(value) ? Negated(value) : value; });
}
absl::StatusOr<Operator> MakeCeil(Setup& /*setup*/) {
  return OnFloats([](float value) { return std::ceil(value); });
}
absl::StatusOr<Operator> MakeFloor(Setup& /*setup*/) {
  return OnFloats([](float value) { return std::floor(value); });
}
// Halves go to the even neighbour, since a graph runs in IEEE 754's default mode.
absl::StatusOr<Operator> MakeRound(Setup& /*setup*/) {
  return OnFloats([](float value) { return std::rint(value); });
}
absl::StatusOr<Operator> MakeClip(Setup& /*setup*/) { return Operator{RunClip, DeferClip}; }

// Clip, for durations that were divided by a caller's speed, which is its fourth input. It refuses
// a speed of zero or less. patterns.cc makes it.
absl::StatusOr<Operator> MakeClipDurations(Setup& /*setup*/) {
  return Operator{[](const OperatorCall& call) {
    for (int64_t i = 0; i < call.in(3).elements(); ++i) {
      const float speed = call.in(3).as<float>()[i];
      if (speed <= 0) return Invalid("got ", speed, ", expected a speed above 0");
    }
    return RunClip(call);
  }};
}

}  // namespace lanewise::graph
