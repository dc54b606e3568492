// Gathers, ScatterND and NonZero. A negative index counts from the end, and one that is out of
// range fails the call.
#include <algorithm>
#include <cstring>

#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

absl::StatusOr<int64_t> IndexAt(const Value& indices, int64_t place, int64_t length) {
  const int64_t index =
      indices.dtype == DType::kI32 ? indices.as<int32_t>()[place] : indices.as<int64_t>()[place];
  if (index >= 0 && index < length) return index;
  if (index < 0 && index >= -length) return index + length;
  return Invalid("got the index ", index, " at ", PositionString(indices.shape, place),
                 ", for an axis of ", length);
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
  for (int64_t i = 0; i < count; ++i)
    LANEWISE_RETURN_IF_ERROR(IndexAt(indices, i, length).status());
  LANEWISE_ASSIGN_OR_RETURN(
      char* y,
      call.NewOutput(0, Joined({Axes(x.shape, 0, axis), indices.shape, Axes(x.shape, axis + 1)})));
  const int64_t bytes = ElementsOf(Axes(x.shape, axis + 1)) * DTypeSize(x.dtype);
  const int64_t outers = bytes > 0 && count > 0 ? ElementsOf(Axes(x.shape, 0, axis)) : 0;
  for (int64_t outer = 0; outer < outers; ++outer) {
    for (int64_t i = 0; i < count; ++i, y += bytes)
      std::memcpy(y, x.data.get() + (outer * length + *IndexAt(indices, i, length)) * bytes, bytes);
  }
  return absl::OkStatus();
}

absl::Status RunGatherElements(const OperatorCall& call, int64_t given_axis) {
  const Value& x = call.in(0);
  const Value& indices = call.in(1);
  LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
  bool fits = indices.rank() == x.rank();
  for (int i = 0; fits && i < x.rank(); ++i) fits = i == axis || indices.shape[i] <= x.shape[i];
  if (!fits)
    return Invalid("got indices of shape ", ShapeString(indices.shape), " for data of ",
                   ShapeString(x.shape));
  LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, indices.shape));
  Shape strides = Strided::Of(x).strides;
  const int64_t stride = std::exchange(strides[axis], 0);
  const int64_t size = DTypeSize(x.dtype);
  absl::Status status;
  int64_t place = 0;
  ForEachRun(indices.shape, {&strides, 1}, [&](const StridedRun& run) {
    for (int64_t i = 0; status.ok() && i < run.count; ++i, ++place) {
      const absl::StatusOr<int64_t> index = IndexAt(indices, place, x.shape[axis]);
      status = index.status();
      if (index.ok())
        std::memcpy(y + place * size,
                    x.data.get() + (run.first[0] + i * run.step[0] + *index * stride) * size, size);
    }
  });
  return status;
}

// The last axis of `indices` holds tuples, each of which picks a slice of the data. Their first
// `batch_axes` axes go together.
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

  // Calls body(the slice's first element among the picked ones, and in the data).
  template <typename Body>
  absl::Status ForEach(const Body& body) const {
    const int64_t depth = indices.shape.back();
    const int64_t count = slice > 0 ? ElementsOf(Axes(indices.shape, 0, indices.rank() - 1)) : 0;
    const int64_t per_batch = ElementsOf(Axes(indices.shape, batch_axes, indices.rank() - 1));
    for (int64_t tuple = 0; tuple < count; ++tuple) {
      int64_t place = batch_axes == 0 ? 0 : tuple / per_batch;
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t length = data.shape[batch_axes + k];
        LANEWISE_ASSIGN_OR_RETURN(const int64_t index, IndexAt(indices, tuple * depth + k, length));
        place = place * length + index;
      }
      body(tuple * slice, place * slice);
    }
    return absl::OkStatus();
  }

  const Value& data;
  const Value& indices;
  int64_t batch_axes;
  int64_t slice;  // Its elements.
  Shape picked;   // The shape of all the slices together.
};

enum class Scatter : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

template <typename T>
T Combined(Scatter how, T old, T update) {
  if (how == Scatter::kAdd) return Calculate<Sign::kPlus>(old, update);
  if (how == Scatter::kMultiply) return Calculate<Sign::kTimes>(old, update);
  return how == Scatter::kMax ? std::max(old, update) : std::min(old, update);
}

absl::Status RunScatter(const OperatorCall& call, Scatter how) {
  const Value& x = call.in(0);
  const Value& updates = call.in(2);
  LANEWISE_ASSIGN_OR_RETURN(const Tuples tuples, Tuples::Of(x, call.in(1), 0));
  if (updates.shape != tuples.picked)
    return Invalid("updates: got shape ", ShapeString(updates.shape), ", expected ",
                   ShapeString(tuples.picked));
  LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, x.shape));
  const int64_t size = DTypeSize(x.dtype);
  std::memcpy(y, x.data.get(), x.elements() * size);
  return tuples.ForEach([&](int64_t from, int64_t to) {
    if (how == Scatter::kReplace) {
      std::memcpy(y + to * size, updates.data.get() + from * size, tuples.slice * size);
      return;
    }
    WithNumber(x.dtype, [&]<typename T>(T) {
      T* out = reinterpret_cast<T*>(y) + to;
      for (int64_t i = 0; i < tuples.slice; ++i)
        out[i] = Combined(how, out[i], updates.as<T>()[from + i]);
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
  const auto how =
      static_cast<Scatter>(setup.Choice("reduction", {"none", "add", "mul", "max", "min"}));
  const DType dtype = setup.type(0);
  if (how != Scatter::kReplace &&
      WithNumber(dtype, []<typename T>(T) { return DTypeOf<T>(); }) != dtype)
    setup.Lack(absl::StrCat("a reduction of ", DTypeName(dtype)));
  return Operator{[=](const OperatorCall& call) { return RunScatter(call, how); }};
}

absl::StatusOr<Operator> MakeNonZero(Setup& setup) {
  setup.output_types = {DType::kI64};
  return Operator{[](const OperatorCall& call) {
    const auto run = [&]<typename T>(T) { return RunNonZero<T>(call); };
    return call.in(0).dtype == DType::kBool ? run(uint8_t{}) : WithNumber(call.in(0).dtype, run);
  }};
}

}  // namespace lanewise::graph
