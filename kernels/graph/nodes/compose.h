// Helpers for writing an operator in terms of other operators, or of a signal's rows. Work that
// they defer joins the same region as the operators around it.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "absl/status/statusor.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// Runs another operator as a part of `call`, and returns its result. That has the type of the first
// input.
absl::StatusOr<Value> Applied(const OperatorCall& call, const Operator& op,
                              std::initializer_list<Value*> inputs);

// Runs Add, Sub, Mul or Div as a part of `call`. It is defined in arithmetic.cc.
absl::StatusOr<Value> Calculated(const OperatorCall& call, Sign sign, Value a, Value b);

// Returns the same elements in another shape. It is defined in shape.cc.
absl::StatusOr<Value> Reshaped(const OperatorCall& call, Value& x, const Shape& shape);

// The matrix product of two plain values. It is defined in matmul.cc.
absl::StatusOr<Value> Multiplied(const Value& a, const Value& b, Workspace& workspace);

// Wraps an elementwise operator of one or two inputs, so that it can still defer its work when a
// signal has been given a fourth axis of length 1. Some exporters write a whole vocoder that way.
Operator ThroughUnitAxis(Operator op);

// An f32 value with no axes.
Value NumberValue(float number);

// Reads an input that must be a single int32 or int64 value.
absl::StatusOr<int64_t> SingleInteger(const OperatorCall& call, size_t input, const char* what);

// Whether it is a signal of the shape [batch, channels, length].
inline bool HasChannelsFirst(const Value& x) {
  return x.signal != nullptr && x.rank() == 3 && x.channel_axis == 1;
}
// RowsOf computes such a signal, and returns it as a plain value of [batch, length, channels].
// SignalOf does the reverse. Neither copies the elements.
absl::StatusOr<Value> RowsOf(const OperatorCall& call, const Value& signal);
Value SignalOf(const Value& rows);

// The elements of a plain f32 value, for a node to hold.
inline Channels ChannelsOf(const Value& value) {
  return {{value.as<float>(), static_cast<size_t>(value.elements())}, value.data};
}
// The writable elements of an f32 value that the operator has just allocated.
inline float* FloatsOf(const Value& value) { return reinterpret_cast<float*>(value.data.get()); }

// Sets the call's first output, or passes on the error. Returns true, so that an operator's `defer`
// can return it.
absl::StatusOr<bool> SetOutput(const OperatorCall& call, absl::StatusOr<Value> result);

// MatMul and Gemm with constant weights, which are packed at load as a dense layer. The weights are
// the second input, and any third is a bias. With `by_output` the weights have a row for each
// output, and otherwise a column. These are defined in packed_product.cc.
bool CanPackProduct(const Setup& setup, bool by_output);
absl::StatusOr<Operator> PackedProduct(Setup& setup, bool by_output);

// The instance norm: gives each channel of `x` a mean of 0 and a variance of 1 over time, then
// multiplies it by `scale` and adds `bias`. `x` is [batch, channels, length], and not empty. The
// other two are plain, and broadcast to [batch, channels, 1]. It is defined in time_norm.cc.
absl::StatusOr<Value> NormalizedOverTime(const OperatorCall& call, Value& x, float epsilon,
                                         const Value& scale, const Value& bias);

}  // namespace lanewise::graph
