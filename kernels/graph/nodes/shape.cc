// Operators that read a shape, give the same elements another shape, or fill a new one.
#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

// The most values that Range may count. A voice first uses a length that came from its data to
// count frames, so an absurd length is refused here, before it has cost anything.
constexpr int64_t kLongestRange = int64_t{1} << 22;

using ShapeRule = std::function<absl::StatusOr<Shape>(const OperatorCall&)>;

Shape WithoutOnes(Shape shape) {
  shape.erase(std::remove(shape.begin(), shape.end(), 1), shape.end());
  return shape;
}

Operator Reshaping(const ShapeRule& rule) {
  return {.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    if (call.has(1)) LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(call.in(1)));
    LANEWISE_ASSIGN_OR_RETURN(const Shape shape, rule(call));
    return SetOutput(call, Reshaped(call, call.in(0), shape));
  }};
}

template <typename T>
absl::Status RunRange(const OperatorCall& call) {
  for (const Value* input : call.inputs)
    LANEWISE_RETURN_IF_ERROR(CheckSingle(*input, "start, limit and delta"));
  const T start = *call.in(0).as<T>();
  const T limit = *call.in(1).as<T>();
  const T delta = *call.in(2).as<T>();
  // In this type, no difference or product of integers overflows.
  using Wide = std::conditional_t<std::is_integral_v<T>, __int128, double>;
  const Wide span = Wide{limit} - start;
  Wide count = delta == 0 ? 0 : span / delta;
  if constexpr (std::is_integral_v<T>) {
    if (count >= 0 && (span > 0) == (delta > 0) && count * delta != span) ++count;
  } else {
    count = std::ceil(count);
  }
  if (delta == 0 || !(count < Wide{int64_t{1} << 56}))
    return Invalid("cannot count from ", start, " to ", limit, " in steps of ", delta);
  const int64_t length = count > 0 ? static_cast<int64_t>(count) : 0;
  if (length > kLongestRange) {
    return absl::ResourceExhaustedError(
        absl::StrCat("would count ", length, " values, and the limit is ", kLongestRange));
  }
  LANEWISE_ASSIGN_OR_RETURN(T * y, call.NewOutputOf<T>({length}));
  for (int64_t i = 0; i < length; ++i) y[i] = static_cast<T>(start + static_cast<Wide>(i) * delta);
  return absl::OkStatus();
}

}  // namespace

// A signal that only gains or loses axes of length 1 is not computed yet, so that its region can go
// on, or be run in parts.
absl::StatusOr<Value> Reshaped(const OperatorCall& call, Value& x, const Shape& shape) {
  LANEWISE_RETURN_IF_ERROR(ByteSize(DType::kI64, shape).status());
  if (ElementsOf(shape) != x.elements())
    return Invalid("cannot give a value of shape ", ShapeString(x.shape), " the shape ",
                   ShapeString(shape));
  const Value& origin = x.reshapes != nullptr ? *x.reshapes : x;
  if (origin.signal == nullptr || WithoutOnes(shape) != WithoutOnes(x.shape)) {
    LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(x));
    return Value{x.dtype, shape, x.data};
  }
  if (shape == origin.shape) return origin;
  return Value{.shape = shape, .reshapes = std::make_shared<Value>(origin)};
}

absl::StatusOr<Operator> MakeIdentity(Setup& /*setup*/) {
  return Operator{.defer = [](const OperatorCall& call) {
    *call.outputs[0] = call.in(0);
    return true;
  }};
}

absl::StatusOr<Operator> MakeShape(Setup& setup) {
  setup.output_types = {DType::kI64};
  const auto run = [start = setup.Int("start", 0),
                    end = setup.Int("end", kMaxRank)](const OperatorCall& call) {
    const Value& x = call.in(0);
    const auto place = [&](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
    };
    const int64_t count = std::max<int64_t>(place(end) - place(start), 0);
    LANEWISE_ASSIGN_OR_RETURN(int64_t * y, call.NewOutputOf<int64_t>({count}));
    std::copy_n(x.shape.begin() + place(start), count, y);
    return absl::OkStatus();
  };
  return Operator{.run = run, .reads_only_shapes = true};
}

absl::StatusOr<Operator> MakeSize(Setup& setup) {
  setup.output_types = {DType::kI64};
  const auto run = [](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(int64_t * y, call.NewOutputOf<int64_t>({}));
    *y = call.in(0).elements();
    return absl::OkStatus();
  };
  return Operator{.run = run, .reads_only_shapes = true};
}

absl::StatusOr<Operator> MakeFlatten(Setup& setup) {
  return Reshaping(
      [given = setup.Int("axis", 1)](const OperatorCall& call) -> absl::StatusOr<Shape> {
        const auto axes = absl::MakeConstSpan(call.in(0).shape);
        const int64_t rank = std::ssize(axes);
        LANEWISE_ASSIGN_OR_RETURN(const int64_t axis,
                                  given == rank ? rank : Wrapped(given, rank, "axis"));
        return Shape{ElementsOf(axes.first(axis)), ElementsOf(axes.subspan(axis))};
      });
}

// One axis may be -1, which takes whatever is left. An axis of 0 keeps the input's length, unless
// allowzero is set.
absl::StatusOr<Operator> MakeReshape(Setup& setup) {
  return Reshaping(
      [zeros = setup.Int("allowzero", 0) != 0](const OperatorCall& call) -> absl::StatusOr<Shape> {
        const Value& x = call.in(0);
        LANEWISE_ASSIGN_OR_RETURN(const Integers given, ListOf(call.in(1), "shape"));
        Shape shape(given.begin(), given.end());
        for (size_t axis = 0; !zeros && axis < std::min(shape.size(), x.shape.size()); ++axis) {
          if (shape[axis] == 0) shape[axis] = x.shape[axis];
        }
        auto* const rest = std::find(shape.begin(), shape.end(), -1);
        if (rest == shape.end()) return shape;
        *rest = 1;
        LANEWISE_ASSIGN_OR_RETURN(const int64_t others, ByteSize(DType::kU8, shape));
        if (others == 0)
          return Invalid("shape: got ", ShapeString(given), ", in which -1 could be any length");
        *rest = x.elements() / others;
        return shape;
      });
}

absl::StatusOr<Operator> MakeSqueeze(Setup& setup) {
  return Reshaping([list = ListArgument(setup, "axes", 1, 13)](
                       const OperatorCall& call) -> absl::StatusOr<Shape> {
    const Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const auto axes, list.Get(call));
    LANEWISE_ASSIGN_OR_RETURN(const auto marked, Marked(axes.value_or(Integers()), x.rank()));
    const bool all = !axes || axes->empty();
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (marked[axis] && x.shape[axis] != 1)
        return Invalid("cannot remove axis ", axis, " from the shape ", ShapeString(x.shape));
      if (x.shape[axis] != 1 || (!all && !marked[axis])) shape.push_back(x.shape[axis]);
    }
    return shape;
  });
}

absl::StatusOr<Operator> MakeUnsqueeze(Setup& setup) {
  return Reshaping([list = ListArgument(setup, "axes", 1, 13)](
                       const OperatorCall& call) -> absl::StatusOr<Shape> {
    LANEWISE_ASSIGN_OR_RETURN(const auto axes, list.Get(call));
    if (!axes) return Invalid("axes: missing");
    LANEWISE_ASSIGN_OR_RETURN(const auto marked,
                              Marked(*axes, call.in(0).rank() + std::ssize(*axes)));
    Shape shape;
    const int64_t* next = call.in(0).shape.begin();
    for (const bool added : marked) shape.push_back(added ? 1 : *next++);
    return shape;
  });
}

// The result is uniform (value.h), so its elements are written out only if an operator needs them.
absl::StatusOr<Operator> MakeConstantOfShape(Setup& setup) {
  const Tensor value = setup.Get<Tensor>("value").value_or(Tensor::Zeros(DType::kF32, {1}));
  if (value.view().elements() != 1)
    return Invalid("value: got shape ", ShapeString(value.shape), ", expected one value");
  setup.output_types = {value.dtype};
  return Operator{[=](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(const Integers shape, ListOf(call.in(0), "shape"));
    LANEWISE_RETURN_IF_ERROR(ByteSize(DType::kI64, shape).status());
    LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, {}));
    value.bytes.copy(y, value.bytes.size());
    call.outputs[0]->shape.assign(shape.begin(), shape.end());
    call.outputs[0]->uniform = true;
    return absl::OkStatus();
  }};
}

absl::StatusOr<Operator> MakeRange(Setup& setup) {
  setup.Get<int64_t>("stash_type");  // It concerns only 16-bit floats.
  return Operator{[](const OperatorCall& call) {
    return WithNumber(call.in(0).dtype, [&]<typename T>(T) { return RunRange<T>(call); });
  }};
}

}  // namespace lanewise::graph
