// For operators that are made of others, or that work on a signal's rows. Whatever these put off
// joins the same region as the steps around it.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "absl/status/statusor.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// The result of another operator, as a step of `call`. It has the type of the first input.
absl::StatusOr<Value> Applied(const OperatorCall& call, const Operator& op,
                              std::initializer_list<Value*> inputs);

// Add, Sub, Mul or Div. It is defined in arithmetic.cc.
absl::StatusOr<Value> Calculated(const OperatorCall& call, Sign sign, Value a, Value b);

// The same elements in another shape. It is defined in shape.cc.
absl::StatusOr<Value> Reshaped(const OperatorCall& call, Value& x, const Shape& shape);

// The product of two plain values' matrices. It is defined in matmul.cc.
absl::StatusOr<Value> Multiplied(const Value& a, const Value& b, Workspace& workspace);

// The same operator, which takes one or two inputs element by element, able to go on with a signal
// that has been given a fourth axis of length 1. Some exporters write a whole vocoder so.
Operator ThroughUnitAxis(Operator op);

// An f32 value with no axes.
Value NumberValue(float number);

// An input that is one int32 or int64 value.
absl::StatusOr<int64_t> SingleInteger(const OperatorCall& call, size_t input, const char* what);

// Whether it is a signal of the shape [batch, channels, length].
inline bool HasChannelsFirst(const Value& x) {
  return x.signal != nullptr && x.rank() == 3 && x.channel_axis == 1;
}
// Such a signal's rows, as a plain value of [batch, length, channels], and the way back. Neither
// copies them.
absl::StatusOr<Value> RowsOf(const OperatorCall& call, const Value& signal);
Value SignalOf(const Value& rows);

// The elements of a plain f32 value.
inline Channels ChannelsOf(const Value& value) {
  return {{value.as<float>(), static_cast<size_t>(value.elements())}, value.data};
}
// Those of an f32 value that the operator has just made, and is yet to fill.
inline float* FloatsOf(const Value& value) { return reinterpret_cast<float*>(value.data.get()); }

// Sets the first output. Always gives true, as an operator's `defer` then must.
absl::StatusOr<bool> Give(const OperatorCall& call, absl::StatusOr<Value> result);

}  // namespace lanewise::graph
