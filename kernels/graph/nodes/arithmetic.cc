// Arithmetic on two values or more, which broadcast as in NumPy. Integers wrap around.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise::graph {
namespace {

// The node for arithmetic that the nodes of epilogue.h do not cover. Either input may have just one
// channel, which is broadcast. If there is a scalar, it is the second operand.
template <Sign kSign>
class Arithmetic final : public Node {
 public:
  explicit Arithmetic(std::optional<float> scalar) : scalar_(scalar) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, std::max(inputs[0].width, inputs.back().width)};
  }
  Pointwise pointwise() const override {
    using Kind = Pointwise::Kind;
    constexpr Kind kKinds[] = {Kind::kAddScalar, Kind::kOther, Kind::kMultiplyByScalar,
                               Kind::kDivideByScalar};
    return {.kind = scalar_ ? kKinds[static_cast<int>(kSign)] : Kind::kOther,
            .scalar = scalar_.value_or(0)};
  }
  absl::Status Run(const NodeCall& call) const override {
    const auto strides_of = [](int64_t width) { return Shape{width, width > 1 ? 1 : 0}; };
    const Shape strides[] = {strides_of(call.inputs[0].width),
                             scalar_ ? Shape{0, 0} : strides_of(call.inputs[1].width),
                             strides_of(call.result.width)};
    const float* b = scalar_ ? &*scalar_ : call.inputs[1].data;
    ForEachRun({call.rows(), call.result.width}, strides, [&](const StridedRun& run) {
      MapRun(run, call.inputs[0].data, b, call.result.data,
             [](float x, float y) { return Calculate<kSign>(x, y); });
    });
    return absl::OkStatus();
  }

 private:
  std::optional<float> scalar_;
};

// Whether every element is known to be 1. A mask usually is so when a call has one item, and
// multiplying by it can then be skipped.
bool IsAllOnes(const Value& value) {
  if (value.data == nullptr) return false;
  const auto* first = value.as<float>();
  return std::all_of(first, first + (value.uniform ? 1 : value.elements()),
                     [](float v) { return v == 1; });
}

// Whether `value` is plain, with exactly one number for each channel of `signal`.
bool IsPerChannel(const Value& value, const Value& signal) {
  const int axis = signal.channel_axis - (signal.rank() - value.rank());
  const int64_t width = signal.shape[signal.channel_axis];
  return value.data != nullptr && !value.uniform && axis >= 0 && value.shape[axis] == width &&
         value.elements() == width;
}

template <Sign kSign>
absl::StatusOr<bool> DeferArithmetic(const OperatorCall& call) {
  Value* a = call.inputs[0];
  Value* b = call.inputs[1];
  if (a->signal == nullptr && b->signal == nullptr) return false;
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(a->shape, b->shape));
  // The operand that was computed last goes first, so that its node can absorb this one. -2 marks
  // an operand that is not a signal of the result's shape.
  const auto recency = [&](const Value* v) {
    return v->signal == nullptr || v->shape != shape ? -2
           : v->signal->rows != nullptr              ? -1
                                                     : v->signal->id;
  };
  constexpr bool kCommutes = kSign == Sign::kPlus || kSign == Sign::kTimes;
  const Value& lead = recency(b) > recency(a) ? *b : *a;
  if (recency(&lead) == -2 || ElementsOf(shape) == 0) return false;
  if (kCommutes && &lead == b) std::swap(a, b);
  const int axis = lead.channel_axis;

  if (a == &lead && kSign == Sign::kTimes && IsAllOnes(*b)) {
    *call.outputs[0] = *a;
    return true;
  }
  if (a == &lead && b->scalar())
    return call.Defer(std::make_unique<Arithmetic<kSign>>(b->scalar()), {a}, axis, shape);
  if (kCommutes && IsPerChannel(*b, *a)) {
    const Channels channels = ChannelsOf(*b);
    return call.Defer(kSign == Sign::kPlus ? ScaleNode({}, channels) : ScaleNode(channels, {}), {a},
                      axis, shape);
  }
  if (shape.size() != 3 && a->shape != b->shape) return false;
  const int own_axis = axis - (lead.rank() - b->rank());
  NodePtr node = !kCommutes || own_axis < 0 || b->shape[own_axis] != shape[axis]
                     ? std::make_unique<Arithmetic<kSign>>(std::nullopt)
                 : kSign == Sign::kPlus ? ResidualNode()
                                        : GateNode(Activation::kNone, /*swap=*/false);
  return call.Defer(std::move(node), {a, b}, axis, shape);
}

absl::Status CheckDivisor(const Value& b) {
  return WithNumber(b.dtype, [&]<typename T>(T) {
    if (std::is_integral_v<T> && std::count(b.as<T>(), b.as<T>() + b.elements(), 0) > 0)
      return Invalid("divides an integer by zero");
    return absl::OkStatus();
  });
}

template <Sign kSign>
absl::Status RunArithmetic(const OperatorCall& call) {
  const Value& b = call.in(1);
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call.in(0).shape, b.shape));
  LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
  if (kSign == Sign::kOver) LANEWISE_RETURN_IF_ERROR(CheckDivisor(b));
  return WithNumber(b.dtype, [&]<typename T>(T) {
    MapValues<T, T, T>(call.in(0), b, *call.outputs[0],
                       [](T x, T y) { return Calculate<kSign>(x, y); });
    return absl::OkStatus();
  });
}

// Raises `base` to a power of zero or more, by repeated squaring. It is exact if the type can hold
// the result.
template <typename T>
T WholePower(T base, int64_t exponent) {
  T result = 1;
  for (; exponent > 0; exponent /= 2, base = Calculate<Sign::kTimes>(base, base)) {
    if (exponent % 2 == 1) result = Calculate<Sign::kTimes>(result, base);
  }
  return result;
}

absl::Status RunPow(const OperatorCall& call) {
  const Value& a = call.in(0);
  const Value& b = call.in(1);
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(a.shape, b.shape));
  LANEWISE_ASSIGN_OR_RETURN(char* data, call.NewOutput(0, shape));
  const Value& y = *call.outputs[0];
  if (b.scalar() == 2 && a.dtype == DType::kF32) {
    MapValues<float, float, float>(a, b, y, [](float x, float /*two*/) { return x * x; });
    return absl::OkStatus();
  }
  LANEWISE_ASSIGN_OR_RETURN(const Value exponents, NewValue(DType::kF64, shape, call.workspace));
  WithNumber(b.dtype, [&]<typename T>(T) {
    MapValues<T, T, double>(b, b, exponents,
                            [](T value, T /*again*/) { return static_cast<double>(value); });
  });
  CopyStrided(a.dtype, shape, Strided::Of(a, shape), Strided::Of(y), call.workspace);
  return WithNumber(a.dtype, [&]<typename T>(T) {
    auto* values = reinterpret_cast<T*>(data);
    const auto* powers = exponents.as<double>();
    if constexpr (std::is_same_v<T, float>) {
      MathKernelsFor(call.isa()).power(values, powers, y.elements(), values);
    } else {
      for (int64_t i = 0; i < y.elements(); ++i) {
        if (!(powers[i] >= 0 && powers[i] <= 0x1p53) || powers[i] != std::trunc(powers[i]))
          return Invalid("got the exponent ", powers[i],
                         " for an integer, expected a whole one from 0 to 2^53");
        values[i] = WholePower(values[i], static_cast<int64_t>(powers[i]));
      }
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<bool> DeferSquare(const OperatorCall& call) {
  Value& x = call.in(0);
  if (x.signal == nullptr || call.in(1).scalar() != 2 || call.in(1).rank() > 0) return false;
  return SetOutput(call, Calculated(call, Sign::kTimes, x, x));
}

// An operator that combines any number of inputs with `function`, two at a time from the left.
template <typename Function>
Operator FromTheLeft(Function function) {
  return {[=](const OperatorCall& call) {
    Value& y = *call.outputs[0] = call.in(0);
    for (const Value* next : call.inputs.subspan(1)) {
      const Value so_far = y;
      LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(so_far.shape, next->shape));
      LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
      WithNumber(y.dtype, [&]<typename T>(T) { MapValues<T, T, T>(so_far, *next, y, function); });
    }
    return absl::OkStatus();
  }};
}

// The remainder of a / b. It has the sign of `a` or, if the quotient is `floored`, that of `b`. An
// integer divisor must not be zero.
template <typename T>
T RemainderOf(T a, T b, bool floored) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = b == -1 ? 0 : a % b;
  } else {
    rest = std::fmod(a, b);  // It is exact, so every library agrees.
    if (floored && rest == 0) return std::copysign(rest, b);
  }
  return floored && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <Sign kSign>
Operator ArithmeticOperator() {
  return ThroughUnitAxis({RunArithmetic<kSign>, DeferArithmetic<kSign>});
}

}  // namespace

absl::StatusOr<Value> Calculated(const OperatorCall& call, Sign sign, Value a, Value b) {
  const Operator op = sign == Sign::kPlus    ? ArithmeticOperator<Sign::kPlus>()
                      : sign == Sign::kMinus ? ArithmeticOperator<Sign::kMinus>()
                      : sign == Sign::kTimes ? ArithmeticOperator<Sign::kTimes>()
                                             : ArithmeticOperator<Sign::kOver>();
  return Applied(call, op, {&a, &b});
}

absl::StatusOr<Operator> MakeAdd(Setup& /*setup*/) { return ArithmeticOperator<Sign::kPlus>(); }
absl::StatusOr<Operator> MakeSub(Setup& /*setup*/) { return ArithmeticOperator<Sign::kMinus>(); }
absl::StatusOr<Operator> MakeMul(Setup& /*setup*/) { return ArithmeticOperator<Sign::kTimes>(); }
absl::StatusOr<Operator> MakeDiv(Setup& /*setup*/) { return ArithmeticOperator<Sign::kOver>(); }

absl::StatusOr<Operator> MakePow(Setup& setup) {
  if (setup.type(0) == DType::kF64) setup.Lack("f64 as input 0");
  return Operator{RunPow, DeferSquare};
}

absl::StatusOr<Operator> MakeMin(Setup& /*setup*/) {
  return FromTheLeft([](auto a, auto b) { return b < a || std::isnan(b) ? b : a; });
}
absl::StatusOr<Operator> MakeMax(Setup& /*setup*/) {
  return FromTheLeft([](auto a, auto b) { return b > a || std::isnan(b) ? b : a; });
}
absl::StatusOr<Operator> MakePRelu(Setup& /*setup*/) {
  return FromTheLeft(
      [](auto x, auto slope) { return x < 0 ? Calculate<Sign::kTimes>(x, slope) : x; });
}

absl::StatusOr<Operator> MakeMod(Setup& setup) {
  const Operator remainders = FromTheLeft(
      [floored = setup.Int("fmod", 0) == 0](auto a, auto b) { return RemainderOf(a, b, floored); });
  return Operator{[=](const OperatorCall& call) {
    LANEWISE_RETURN_IF_ERROR(CheckDivisor(call.in(1)));
    return remainders.run(call);
  }};
}

}  // namespace lanewise::graph
