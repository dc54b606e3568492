// A value is a tensor while a graph runs. Its elements may not have been computed yet, if the
// operator that makes it has deferred its work (deferred.h).
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/graph/node.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

// Rows of channels that a region has computed, or has yet to compute.
struct Signal {
  int64_t batch;
  Size size;
  // The signal's id in the region that is being collected, until that region has run.
  int id;
  std::shared_ptr<char> rows = {};  // Null until then. Afterwards: f32 [batch][length][width].
};

// Copies of a value share its elements, which never change. It holds them in one or more of four
// forms:
//  - Plain: `data` has every element. An operator's `run` sees only this form.
//  - Uniform: `data` has one element, which stands for them all.
//  - A `signal`: rows of channels, which may still be waiting in a region.
//  - A value that `reshapes` a signal, by adding or removing axes of length 1.
struct Value {
  int64_t elements() const;
  int rank() const { return static_cast<int>(shape.size()); }
  template <typename T>
  const T* as() const {
    return reinterpret_cast<const T*>(data.get());
  }
  TensorView view() const {
    return {dtype, shape, {data.get(), static_cast<size_t>(elements() * DTypeSize(dtype))}};
  }
  // The f32 number that every element equals, if that is known without running a region.
  std::optional<float> scalar() const;

  DType dtype = DType::kF32;
  Shape shape = {};
  std::shared_ptr<char> data = {};  // Row-major.
  bool uniform = false;
  // Only an f32 value can be a signal. Its channels are the last axis, or the middle one of three.
  std::shared_ptr<Signal> signal = {};
  int channel_axis = 0;
  // The value with the signal, whose shape differs from this one's only by axes of length 1.
  std::shared_ptr<Value> reshapes = {};
};

// The product of some axes of a shape that has passed ByteSize.
int64_t ElementsOf(absl::Span<const int64_t> shape);

// Allocates a value with arbitrary elements. Its size, and the work of touching it once, are
// checked against the limits first.
absl::StatusOr<Value> NewValue(DType dtype, const Shape& shape, Workspace& workspace);

}  // namespace lanewise::graph
