// Gathers, scatters and NonZero. A negative index counts from the end, and one that is out of
// range fails the call.
#include <algorithm>
#include <cstring>

#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

// Reads an index into an axis of `length`, and returns it counted from 0. The result is negative if
// the index is out of range.
int64_t IndexAt(const Value& indices, int64_t place, int64_t length) {
  const int64_t index =
      indices.dtype == DType::kI32 ? indices.as<int32_t>()[place] : indices.as<int64_t>()[place];
  return index >= length ? -1 : index < 0 ? index + length : index;
}

absl::Status BadIndex(const Value& indices, int64_t place, int64_t length) {
  return Invalid("got the index ", IntegerAt(indices.view(), place), " at ",
                 PositionString(indices.shape, place), ", for an axis of ", length);
}

// Copies elements. Gathers often move one at a time, for which a call of memmove is slow.
template <typename T>
void CopyElements(const T* from, int64_t count, T* to) {
  if (count == 1) {
    *to = *from;
  } else {
    std::copy_n(from, count, to);
  }
}

// The axes of `shape` from `begin` to `end`.
absl::Span<const int64_t> Axes(const Shape& shape, int64_t begin, int64_t end = kMaxRank) {
  return absl::MakeConstSpan(shape).subspan(begin, end - begin);
}

Shape Joined(std::initializer_list<absl::Span<const int64_t>> parts) {
  Shape shape;
  for (const auto& part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

absl::Status RunGather(const OperatorCall& call, int64_t given_axis) {
  const Value& x = call.in(0);
  const Value& indices = call.in(1);
  LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
  const int64_t length = x.shape[axis];
  const int64_t count = indices.elements();
  for (int64_t i = 0; i < count; ++i) {
    if (IndexAt(indices, i, length) < 0) return BadIndex(indices, i, length);
  }
  LANEWISE_ASSIGN_OR_RETURN(
      char* y,
      call.NewOutput(0, Joined({Axes(x.shape, 0, axis), indices.shape, Axes(x.shape, axis + 1)})));
  const int64_t inner = ElementsOf(Axes(x.shape, axis + 1));
  const int64_t outers = inner > 0 && count > 0 ? ElementsOf(Axes(x.shape, 0, axis)) : 0;
  WithBits(x.dtype, [&]<typename T>(T) {
    auto* to = reinterpret_cast<T*>(y);
    for (int64_t outer = 0; outer < outers; ++outer) {
      for (int64_t i = 0; i < count; ++i, to += inner)
        CopyElements(x.as<T>() + (outer * length + IndexAt(indices, i, length)) * inner, inner, to);
    }
  });
  return absl::OkStatus();
}

// The walk of GatherElements and ScatterElements, in which each index picks one element along an
// axis. Calls body(the index's offset in `indices`, the picked element's offset in `x`).
template <typename Body>
absl::Status ForEachPicked(const Value& x, const Value& indices, int64_t given_axis,
                           const Body& body) {
  LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
  bool fits = indices.rank() == x.rank();
  for (int i = 0; fits && i < x.rank(); ++i) fits = i == axis || indices.shape[i] <= x.shape[i];
  if (!fits)
    return Invalid("got indices of shape ", ShapeString(indices.shape), " for data of ",
                   ShapeString(x.shape));
  Shape strides = Strided::Of(x).strides;
  const int64_t stride = std::exchange(strides[axis], 0);
  absl::Status status;
  int64_t place = 0;
  ForEachRun(indices.shape, {&strides, 1}, [&](const StridedRun& run) {
    for (int64_t i = 0; status.ok() && i < run.count; ++i, ++place) {
      const int64_t index = IndexAt(indices, place, x.shape[axis]);
      if (index < 0) status = BadIndex(indices, place, x.shape[axis]);
      if (index >= 0) body(place, run.first[0] + i * run.stride[0] + index * stride);
    }
  });
  return status;
}

absl::Status RunGatherElements(const OperatorCall& call, int64_t axis) {
  const Value& x = call.in(0);
  LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, call.in(1).shape));
  const int64_t size = DTypeSize(x.dtype);
  return ForEachPicked(x, call.in(1), axis, [&](int64_t to, int64_t from) {
    std::memcpy(y + to * size, x.data.get() + from * size, size);
  });
}

// The walk of GatherND and ScatterND. The last axis of `indices` holds tuples, each of which picks
// a slice of the data. The first `batch_axes` axes are common to the indices and the data.
struct Tuples {
  static absl::StatusOr<Tuples> Of(const Value& data, const Value& indices, int64_t batch_axes) {
    if (batch_axes < 0 || batch_axes >= std::min(data.rank(), indices.rank()) ||
        indices.shape.back() > data.rank() - batch_axes ||
        Axes(data.shape, 0, batch_axes) != Axes(indices.shape, 0, batch_axes)) {
      return Invalid("got indices of shape ", ShapeString(indices.shape), " for data of ",
                     ShapeString(data.shape));
    }
    const auto slice = Axes(data.shape, batch_axes + indices.shape.back());
    return Tuples{data, indices, batch_axes, ElementsOf(slice),
                  Joined({Axes(indices.shape, 0, indices.rank() - 1), slice})};
  }

  // For each slice, calls body(its offset among the picked elements, its offset in the data).
  template <typename Body>
  absl::Status ForEach(const Body& body) const {
    const int64_t depth = indices.shape.back();
    const int64_t count = slice > 0 ? ElementsOf(Axes(indices.shape, 0, indices.rank() - 1)) : 0;
    const int64_t per_batch = ElementsOf(Axes(indices.shape, batch_axes, indices.rank() - 1));
    // A fast path for overlap-add, which exporters write with one int64 index for each sample.
    if (depth == 1 && batch_axes == 0 && indices.dtype == DType::kI64) {
      const int64_t length = data.shape[0];
      const int64_t stride = slice;
      const auto* const places = indices.as<int64_t>();
      for (int64_t i = 0; i < count; ++i) {
        if (places[i] < -length || places[i] >= length) return BadIndex(indices, i, length);
        body(i * stride, (places[i] < 0 ? places[i] + length : places[i]) * stride);
      }
      return absl::OkStatus();
    }
    for (int64_t tuple = 0; tuple < count; ++tuple) {
      int64_t place = batch_axes == 0 ? 0 : tuple / per_batch;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t length = data.shape[batch_axes + k];
        const int64_t index = IndexAt(indices, tuple * depth + k, length);
        if (index < 0) return BadIndex(indices, tuple * depth + k, length);
        place = place * length + index;
      }
      body(tuple * slice, place * slice);
    }
    return absl::OkStatus();
  }

  const Value& data;
  const Value& indices;
  int64_t batch_axes;
  int64_t slice;  // Elements in a slice.
  Shape picked;   // The shape of all the slices together.
};

enum class Scatter : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

template <typename T>
T Combined(Scatter how, T old, T update) {
  if (how == Scatter::kAdd) return Calculate<Sign::kPlus>(old, update);
  if (how == Scatter::kMultiply) return Calculate<Sign::kTimes>(old, update);
  return how == Scatter::kMax ? std::max(old, update) : std::min(old, update);
}

Scatter ScatterOf(Setup& setup) {
  const auto how =
      static_cast<Scatter>(setup.Choice("reduction", {"none", "add", "mul", "max", "min"}));
  const DType dtype = setup.type(0);
  if (how != Scatter::kReplace &&
      WithNumber(dtype, []<typename T>(T) { return DTypeOf<T>(); }) != dtype)
    setup.Lack(absl::StrCat("a reduction of ", DTypeName(dtype)));
  return how;
}

// Copies the data to the output, and applies the updates, which must have the shape `picked`.
// walk(body) must call body(offset in the updates, offset in the output) for each run of `run`
// elements.
template <typename Walk>
absl::Status RunScatter(const OperatorCall& call, Scatter how, const Shape& picked, int64_t run,
                        const Walk& walk) {
  const Value& x = call.in(0);
  const Value& updates = call.in(2);
  if (updates.shape != picked)
    return Invalid("updates: got shape ", ShapeString(updates.shape), ", expected ",
                   ShapeString(picked));
  LANEWISE_ASSIGN_OR_RETURN(char* data, call.NewOutput(0, x.shape));
  const int64_t size = DTypeSize(x.dtype);
  std::memcpy(data, x.data.get(), x.elements() * size);
  if (how == Scatter::kReplace) {
    return walk([&](int64_t from, int64_t to) {
      std::memcpy(data + to * size, updates.data.get() + from * size, run * size);
    });
  }
  return WithNumber(x.dtype, [&]<typename T>(T) {
    auto* const y = reinterpret_cast<T*>(data);
    const T* const values = updates.as<T>();
    if (how == Scatter::kAdd && run == 1)
      return walk(
          [=](int64_t from, int64_t to) { y[to] = Calculate<Sign::kPlus>(y[to], values[from]); });
    return walk([=](int64_t from, int64_t to) {
      for (int64_t i = 0; i < run; ++i) y[to + i] = Combined(how, y[to + i], values[from + i]);
    });
  });
}

template <typename T>
absl::Status RunNonZero(const OperatorCall& call) {
  const Value& x = call.in(0);
  const T* values = x.as<T>();
  const int64_t elements = x.elements();
  const int64_t count = elements - std::count(values, values + elements, 0);
  LANEWISE_ASSIGN_OR_RETURN(int64_t * y, call.NewOutputOf<int64_t>({x.rank(), count}));
  Shape position(x.rank(), 0);
  for (int64_t i = 0; i < elements; ++i) {
    if (values[i] != 0) {
      for (int axis = 0; axis < x.rank(); ++axis) y[axis * count] = position[axis];
      ++y;
    }
    for (int axis = x.rank() - 1; axis >= 0 && ++position[axis] == x.shape[axis]; --axis)
      position[axis] = 0;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Operator> MakeGather(Setup& setup) {
  return Operator{
      [axis = setup.Int("axis", 0)](const OperatorCall& call) { return RunGather(call, axis); }};
}

absl::StatusOr<Operator> MakeGatherElements(Setup& setup) {
  return Operator{[axis = setup.Int("axis", 0)](const OperatorCall& call) {
    return RunGatherElements(call, axis);
  }};
}

absl::StatusOr<Operator> MakeGatherND(Setup& setup) {
  return Operator{[batch_axes = setup.Int("batch_dims", 0)](const OperatorCall& call) {
    const Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const Tuples tuples, Tuples::Of(x, call.in(1), batch_axes));
    LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, tuples.picked));
    const int64_t size = DTypeSize(x.dtype);
    return tuples.ForEach([&](int64_t to, int64_t from) {
      std::memcpy(y + to * size, x.data.get() + from * size, tuples.slice * size);
    });
  }};
}

absl::StatusOr<Operator> MakeScatterND(Setup& setup) {
  return Operator{[how = ScatterOf(setup)](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(const Tuples tuples, Tuples::Of(call.in(0), call.in(1), 0));
    return RunScatter(call, how, tuples.picked, tuples.slice,
                      [&](const auto& body) { return tuples.ForEach(body); });
  }};
}

absl::StatusOr<Operator> MakeScatterElements(Setup& setup) {
  return Operator{[how = ScatterOf(setup), axis = setup.Int("axis", 0)](const OperatorCall& call) {
    return RunScatter(call, how, call.in(1).shape, 1, [&](const auto& body) {
      return ForEachPicked(call.in(0), call.in(1), axis, body);
    });
  }};
}

absl::StatusOr<Operator> MakeNonZero(Setup& setup) {
  setup.output_types = {DType::kI64};
  return Operator{[](const OperatorCall& call) {
    const auto run = [&]<typename T>(T) { return RunNonZero<T>(call); };
    return call.in(0).dtype == DType::kBool ? run(uint8_t{}) : WithNumber(call.in(0).dtype, run);
  }};
}

}  // namespace lanewise::graph
