// Loops over tensors with any strides, which is how operators broadcast, slice and transpose.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/graph/value.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

struct Strided {
  // Describes a plain value's elements, in row-major order.
  static Strided Of(const Value& value);
  // Describes a plain value's elements, repeated to fill a shape that the value broadcasts to.
  static Strided Of(const Value& value, const Shape& shape);

  char* data;
  Shape strides;  // In elements. They may be zero or negative.
};

// The shape that the two broadcast to, as in NumPy.
absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b);

// A run of `count` elements in each of up to three tensors: the offset of the first, and the stride
// between them, in elements.
struct StridedRun {
  int64_t count;
  int64_t first[3];
  int64_t stride[3];
};

// Goes through `shape` in row-major order, for tensors with these strides. It calls `body` with
// runs that are as long as all the strides allow.
void ForEachRun(const Shape& shape, absl::Span<const Shape> strides,
                absl::FunctionRef<void(const StridedRun&)> body);

void CopyStrided(DType dtype, const Shape& shape, const Strided& from, const Strided& to,
                 const Workspace& workspace);

// Transposes a value: axis i of the result is axis order[i] of `value`. The elements are copied
// only if their order changes.
absl::StatusOr<Value> Permuted(const Value& value, absl::Span<const int64_t> order,
                               Workspace& workspace);

// Calls body(T{}), where T is an unsigned type of the size of `dtype`. It is for code that moves
// elements without interpreting them.
template <typename Body>
void WithBits(DType dtype, const Body& body) {
  const int64_t size = DTypeSize(dtype);
  size == 1   ? body(uint8_t{})
  : size == 2 ? body(uint16_t{})
  : size == 4 ? body(uint32_t{})
              : body(uint64_t{});
}

// y[i] = function(a[i], b[i]) along a run. The common strides get loops of their own, which the
// compiler vectorises.
template <typename A, typename B, typename Y, typename Function>
void MapRun(const StridedRun& run, const A* a, const B* b, Y* __restrict y,
            const Function& function) {
  a += run.first[0];
  b += run.first[1];
  y += run.first[2];
  const int64_t count = run.count;
  if (run.stride[0] == 1 && run.stride[1] == 1) {
    for (int64_t i = 0; i < count; ++i) y[i] = function(a[i], b[i]);
  } else if (run.stride[0] == 1) {
    for (int64_t i = 0; i < count; ++i) y[i] = function(a[i], *b);
  } else {
    for (int64_t i = 0; i < count; ++i) y[i] = function(*a, b[i * run.stride[1]]);
  }
}

// y = function(a, b), for plain values that broadcast to the shape of y.
template <typename A, typename B, typename Y, typename Function>
void MapValues(const Value& a, const Value& b, const Value& y, const Function& function) {
  const Shape strides[] = {Strided::Of(a, y.shape).strides, Strided::Of(b, y.shape).strides,
                           Strided::Of(y).strides};
  ForEachRun(y.shape, strides, [&](const StridedRun& run) {
    MapRun(run, a.as<A>(), b.as<B>(), reinterpret_cast<Y*>(y.data.get()), function);
  });
}

}  // namespace lanewise::graph
