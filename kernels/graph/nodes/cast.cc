// Cast and CastLike. Casting a float to an integer type that cannot hold it fails the call, because
// ONNX leaves the result undefined and CPUs differ in it.
#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

// Calls body(T{}), where T is the C++ type for `dtype`. Returns false if casts do not support that
// type.
template <typename Body>
bool WithCastType(DType dtype, const Body& body) {
  const auto tries = [&]<typename T>(T value) {
    if (dtype == DTypeOf<T>()) body(value);
    return dtype == DTypeOf<T>();
  };
  if (dtype == DType::kBool) body(false);
  return dtype == DType::kBool || tries(0.0F) || tries(0.0) || tries(F16{}) || tries(BF16{}) ||
         tries(int8_t{}) || tries(uint8_t{}) || tries(int32_t{}) || tries(int64_t{});
}

template <typename T>
auto AsNumber(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return Widen(value);
  }
}

template <typename From, typename To>
absl::Status Convert(const From* from, int64_t count, To* to) {
  using Number = decltype(AsNumber(From{}));
  for (int64_t i = 0; i < count; ++i) {
    const Number value = AsNumber(from[i]);
    if constexpr (std::is_floating_point_v<Number> && std::is_integral_v<To> &&
                  !std::is_same_v<To, bool>) {
      const double whole = std::trunc(value);
      constexpr auto kBeyond = static_cast<double>(uint64_t{1} << std::numeric_limits<To>::digits);
      if (!(whole >= std::numeric_limits<To>::min() && whole < kBeyond))
        return Invalid("got ", value, ", which ", DTypeName(DTypeOf<To>()), " cannot hold");
    }
    if constexpr (std::is_arithmetic_v<To>) {
      to[i] =
          static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
    } else {
      Narrow(static_cast<float>(value), to[i]);
    }
  }
  return absl::OkStatus();
}

absl::Status RunCast(const OperatorCall& call) {
  const Value& x = call.in(0);
  LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, x.shape));
  absl::Status status;
  WithCastType(x.dtype, [&]<typename From>(From) {
    WithCastType(call.outputs[0]->dtype, [&]<typename To>(To) {
      status = Convert(x.as<From>(), x.elements(), reinterpret_cast<To*>(y));
    });
  });
  return status;
}

absl::StatusOr<bool> SkipCast(const OperatorCall& call) {
  if (call.in(0).dtype != call.outputs[0]->dtype) return false;
  *call.outputs[0] = call.in(0);
  return true;
}

Operator CastTo(Setup& setup, DType to) {
  // Asking for these two attributes accepts them. They concern only 8-bit floats.
  setup.Get<int64_t>("saturate");
  setup.Get<std::string>("round_mode");
  for (const DType dtype : {setup.type(0), to}) {
    if (!WithCastType(dtype, [](auto /*value*/) {})) setup.Lack(DTypeName(dtype));
  }
  setup.output_types = {to};
  return {.run = RunCast, .defer = SkipCast, .packed_from = 1};
}

}  // namespace

absl::StatusOr<Operator> MakeCast(Setup& setup) {
  const std::optional<DType> to = setup.Type("to");
  if (!to) return Invalid("lacks the attribute to");
  return CastTo(setup, *to);
}
absl::StatusOr<Operator> MakeCastLike(Setup& setup) { return CastTo(setup, setup.type(1)); }

}  // namespace lanewise::graph
