// Comparisons, logic and Where. A bool is a byte that is 0 or 1.
#include <cstring>
#include <functional>

#include "kernels/base/quote.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

template <typename Test>
absl::Status RunComparison(const OperatorCall& call) {
  const Value& a = call.in(0);
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(a.shape, call.in(1).shape));
  LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
  const auto compare = [&]<typename T>(T) {
    MapValues<T, T, uint8_t>(a, call.in(1), *call.outputs[0], Test());
  };
  a.dtype == DType::kBool ? compare(uint8_t{}) : WithNumber(a.dtype, compare);
  return absl::OkStatus();
}

template <typename Test>
Operator Comparison(Setup& setup) {
  setup.output_types = {DType::kBool};
  return {RunComparison<Test>};
}

template <typename Function>
absl::Status RunLogic(const OperatorCall& call) {
  const Value& last = *call.inputs.back();
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, Broadcast(call.in(0).shape, last.shape));
  LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, shape).status());
  MapValues<uint8_t, uint8_t, uint8_t>(call.in(0), last, *call.outputs[0], Function());
  return absl::OkStatus();
}

absl::Status RunWhere(const OperatorCall& call) {
  LANEWISE_ASSIGN_OR_RETURN(Shape shape, Broadcast(call.in(1).shape, call.in(2).shape));
  LANEWISE_ASSIGN_OR_RETURN(shape, Broadcast(call.in(0).shape, shape));
  const auto* condition = call.in(0).as<uint8_t>();
  // If the condition is false everywhere, as in a mask that hides nothing, the result is the third
  // input itself.
  if (call.in(2).shape == shape && std::memchr(condition, 1, call.in(0).elements()) == nullptr) {
    *call.outputs[0] = call.in(2);
    return absl::OkStatus();
  }
  LANEWISE_ASSIGN_OR_RETURN(char* data, call.NewOutput(0, shape));
  Shape strides[3];
  for (int i = 0; i < 3; ++i) strides[i] = Strided::Of(call.in(i), shape).strides;
  WithBits(call.in(1).dtype, [&]<typename T>(T) {
    auto* y = reinterpret_cast<T*>(data);
    ForEachRun(shape, strides, [&](const StridedRun& run) {
      for (int64_t i = 0; i < run.count; ++i) {
        const int chosen = condition[run.first[0] + i * run.stride[0]] != 0 ? 1 : 2;
        *y++ = call.in(chosen).as<T>()[run.first[chosen] + i * run.stride[chosen]];
      }
    });
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operator> MakeEqual(Setup& setup) { return Comparison<std::equal_to<>>(setup); }
absl::StatusOr<Operator> MakeLess(Setup& setup) { return Comparison<std::less<>>(setup); }
absl::StatusOr<Operator> MakeLessOrEqual(Setup& setup) {
  return Comparison<std::less_equal<>>(setup);
}
absl::StatusOr<Operator> MakeGreater(Setup& setup) { return Comparison<std::greater<>>(setup); }
absl::StatusOr<Operator> MakeGreaterOrEqual(Setup& setup) {
  return Comparison<std::greater_equal<>>(setup);
}
absl::StatusOr<Operator> MakeAnd(Setup& /*setup*/) { return Operator{RunLogic<std::bit_and<>>}; }
absl::StatusOr<Operator> MakeOr(Setup& /*setup*/) { return Operator{RunLogic<std::bit_or<>>}; }
absl::StatusOr<Operator> MakeXor(Setup& /*setup*/) { return Operator{RunLogic<std::bit_xor<>>}; }

absl::StatusOr<Operator> MakeIsNaN(Setup& setup) {
  setup.output_types = {DType::kBool};
  return Operator{[](const OperatorCall& call) {
    const Value& x = call.in(0);
    LANEWISE_RETURN_IF_ERROR(call.NewOutput(0, x.shape).status());
    MapValues<float, float, uint8_t>(x, x, *call.outputs[0], std::not_equal_to<>());
    return absl::OkStatus();
  }};
}

absl::StatusOr<Operator> MakeNot(Setup& /*setup*/) {
  return Operator{RunLogic<decltype([](uint8_t value, uint8_t /*again*/) { return value ^ 1; })>};
}

absl::StatusOr<Operator> MakeWhere(Setup& setup) {
  setup.output_types = {setup.type(1)};
  return Operator{RunWhere};
}

// Less, between the positions along an axis and the lengths that a caller gave. It refuses a length
// beyond the axis. patterns.cc makes it.
absl::StatusOr<Operator> MakeLengthMask(Setup& setup) {
  setup.output_types = {DType::kBool};
  return Operator{[input = setup.Get<std::string>("input").value_or("")](const OperatorCall& call) {
    const int64_t most = call.in(0).elements();
    for (int64_t i = 0; i < call.in(1).elements(); ++i) {
      const int64_t length = call.in(1).as<int64_t>()[i];
      if (length < 0 || length > most)
        return Invalid(QuoteIfOdd(input), ": got ", length, ", expected a length from 0 to ", most);
    }
    return RunComparison<std::less<>>(call);
  }};
}

}  // namespace lanewise::graph
