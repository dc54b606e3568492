// A tensor while a graph runs.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/base/tensor.h"
#include "kernels/graph/node.h"

namespace lanewise::graph {

// Rows of channels that a region has made, or is yet to make.
struct Signal {
  int64_t batch;
  Size size;
  int id;                           // In the region that is being gathered, until that has run.
  std::shared_ptr<char> rows = {};  // From then on: f32 [batch][length][width].
};

// Copies share their elements, which never change. A value has its elements in one or more of four
// forms, and operators that do not put off their work see only the first.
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
  // The one f32 number that all its elements are, if that is known without running a region.
  std::optional<float> scalar() const;

  DType dtype = DType::kF32;
  Shape shape = {};
  std::shared_ptr<char> data = {};  // Row-major.
  bool uniform = false;             // `data` has one element, which stands for them all.
  // Only for f32. The channels are the last axis, or the middle one of three.
  std::shared_ptr<Signal> signal = {};
  int channel_axis = 0;
  // In place of those: a signal's value, whose shape differs from this only by axes of length 1.
  std::shared_ptr<Value> reshapes = {};
};

// The product of some axes of a shape that has passed ByteSize.
int64_t ElementsOf(absl::Span<const int64_t> shape);

}  // namespace lanewise::graph
