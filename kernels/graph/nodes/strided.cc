#include "kernels/graph/nodes/strided.h"

#include <algorithm>
#include <array>

#include "kernels/base/status_macros.h"

namespace lanewise::graph {
namespace {

// A shape and its strides, simplified for looping over: axes of length 1 are left out, and
// neighbouring axes are joined where every tensor's strides allow it. It is padded to at least two
// axes.
struct Walk {
  Walk(const Shape& given, absl::Span<const Shape> given_strides) : operands(given_strides.size()) {
    for (size_t axis = 0; axis < given.size(); ++axis) {
      if (given[axis] == 1) continue;
      bool joins = rank > 0;
      for (size_t i = 0; joins && i < operands; ++i)
        joins = strides[rank - 1][i] == given_strides[i][axis] * given[axis];
      if (!joins) shape[rank++] = 1;
      shape[rank - 1] *= given[axis];
      for (size_t i = 0; i < operands; ++i) strides[rank - 1][i] = given_strides[i][axis];
    }
    for (; rank < 2; ++rank) {
      shape[1] = std::exchange(shape[0], 1);
      std::copy_n(strides[0], operands, strides[1]);
    }
  }

  // Calls body(the offset in each tensor) for each position along the axes before `end`.
  template <typename Body>
  void Along(int end, const Body& body) const {
    std::array<int64_t, 3> places = {};
    int64_t position[kMaxRank] = {};
    for (int axis = 0; axis >= 0;) {
      body(places);
      for (axis = end - 1; axis >= 0; --axis) {
        const bool wraps = ++position[axis] == shape[axis];
        for (size_t i = 0; i < places.size(); ++i)
          places[i] += strides[axis][i] * (wraps ? 1 - shape[axis] : 1);
        if (!wraps) break;
        position[axis] = 0;
      }
    }
  }

  size_t operands;
  int rank = 0;
  int64_t shape[kMaxRank] = {1};
  int64_t strides[kMaxRank][3] = {};
};

}  // namespace

Strided Strided::Of(const Value& value) { return Of(value, value.shape); }

Strided Strided::Of(const Value& value, const Shape& shape) {
  Strided strided = {value.data.get(), Shape(shape.size(), 0)};
  int64_t stride = 1;
  for (size_t back = 1; back <= value.shape.size(); ++back) {
    const int64_t length = value.shape[value.shape.size() - back];
    if (length == shape[shape.size() - back]) strided.strides[shape.size() - back] = stride;
    stride *= length;
  }
  return strided;
}

absl::StatusOr<Shape> Broadcast(const Shape& a, const Shape& b) {
  Shape shape = a.size() < b.size() ? b : a;
  const Shape& other = a.size() < b.size() ? a : b;
  for (size_t back = 1; back <= other.size(); ++back) {
    int64_t& length = shape[shape.size() - back];
    const int64_t given = other[other.size() - back];
    if (length != given && length != 1 && given != 1)
      return Invalid("got shapes ", ShapeString(a), " and ", ShapeString(b),
                     ", which do not broadcast");
    if (length == 1) length = given;
  }
  LANEWISE_RETURN_IF_ERROR(ByteSize(DType::kI64, shape).status());
  return shape;
}

void ForEachRun(const Shape& shape, absl::Span<const Shape> strides,
                absl::FunctionRef<void(const StridedRun&)> body) {
  if (ElementsOf(shape) == 0) return;
  const Walk walk(shape, strides);
  const int last = walk.rank - 1;
  const int64_t* inner = walk.strides[last];
  walk.Along(last, [&](const std::array<int64_t, 3>& at) {
    body({walk.shape[last], {at[0], at[1], at[2]}, {inner[0], inner[1], inner[2]}});
  });
}

void CopyStrided(DType dtype, const Shape& shape, const Strided& from, const Strided& to,
                 const Workspace& workspace) {
  if (ElementsOf(shape) == 0) return;
  const Shape strides[] = {from.strides, to.strides};
  const Walk walk(shape, strides);
  const int64_t rows = walk.shape[walk.rank - 2];
  const int64_t columns = walk.shape[walk.rank - 1];
  const int64_t* outer = walk.strides[walk.rank - 2];
  const int64_t* inner = walk.strides[walk.rank - 1];
  const bool transposes = dtype == DType::kF32 && outer[0] == 1 && inner[0] > 1 && inner[1] == 1;
  WithBits(dtype, [&]<typename T>(T) {
    walk.Along(walk.rank - 2, [&](const std::array<int64_t, 3>& at) {
      const T* in = reinterpret_cast<const T*>(from.data) + at[0];
      T* out = reinterpret_cast<T*>(to.data) + at[1];
      if (transposes) {
        return ValueKernelsFor(workspace.isa())
            .transpose({dtype, in, inner[0]}, columns, rows, {dtype, out, outer[1]});
      }
      for (int64_t row = 0; row < rows; ++row, in += outer[0], out += outer[1]) {
        if (inner[0] == 1 && inner[1] == 1) {
          std::copy_n(in, columns, out);
        } else if (inner[0] == 0 && inner[1] == 1) {
          std::fill_n(out, columns, T{*in});
        } else {
          for (int64_t i = 0; i < columns; ++i) out[i * inner[1]] = in[i * inner[0]];
        }
      }
    });
  });
}

absl::StatusOr<Value> Permuted(const Value& value, absl::Span<const int64_t> order,
                               Workspace& workspace) {
  const Strided own = Strided::Of(value);
  Strided from = {own.data, {}};
  Shape shape;
  Shape long_axes;
  for (const int64_t axis : order) {
    shape.push_back(value.shape[axis]);
    from.strides.push_back(own.strides[axis]);
    if (value.shape[axis] != 1) long_axes.push_back(axis);
  }
  if (std::is_sorted(long_axes.begin(), long_axes.end()))
    return Value{value.dtype, shape, value.data};
  LANEWISE_ASSIGN_OR_RETURN(Value result, NewValue(value.dtype, shape, workspace));
  CopyStrided(value.dtype, shape, from, Strided::Of(result), workspace);
  return result;
}

}  // namespace lanewise::graph
