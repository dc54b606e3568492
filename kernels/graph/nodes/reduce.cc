// Sums, means, extremes, running sums and softmax, along any axes.
#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"
#include "kernels/ops/math/kernel_table.h"
#include "kernels/ops/reduce/reduce.h"

namespace lanewise::graph {
namespace {

class AcrossChannels final : public Node {
 public:
  explicit AcrossChannels(ReduceOp op) : op_(op) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, 1};
  }
  Cost CostOf(const NodeCall& call) const override {
    return {0, ReduceScratchBytes(ArgsOf(call)), Node::CostOf(call).multiply_adds};
  }
  absl::Status Run(const NodeCall& call) const override {
    return RunReduce(ArgsOf(call), call.pool, {.isa = call.isa});
  }

 private:
  ReduceArgs ArgsOf(const NodeCall& call) const {
    return {.op = op_,
            .dtype = DType::kF32,
            .rows = call.rows(),
            .length = call.inputs[0].width,
            .a = reinterpret_cast<const char*>(call.inputs[0].data),
            .y = reinterpret_cast<char*>(call.result.data)};
  }

  ReduceOp op_;
};

// The result of reducing no values at all.
template <typename T>
T IdentityOf(ReduceOp op) {
  using Bounds = std::numeric_limits<T>;
  if (op == ReduceOp::kSum) return T{};
  if constexpr (Bounds::has_infinity)
    return op == ReduceOp::kMax ? -Bounds::infinity() : Bounds::infinity();
  return op == ReduceOp::kMax ? Bounds::lowest() : Bounds::max();
}

// The ONNX reductions that ReduceOp lacks. They are passed along with ReduceOp::kSum, and replace
// it.
enum class InPlaceOfSum : uint8_t { kNothing, kMean, kProduct };

template <typename T>
absl::Status ReduceRows(const OperatorCall& call, const ReduceArgs& args, InPlaceOfSum other) {
  auto* y = reinterpret_cast<T*>(args.y);
  if (other == InPlaceOfSum::kProduct) {
    for (int64_t row = 0; row < args.rows; ++row) {
      const T* first = reinterpret_cast<const T*>(args.a) + row * args.length;
      y[row] = std::accumulate(first, first + args.length, T{1}, Calculate<Sign::kTimes, T>);
    }
    return absl::OkStatus();
  }
  if (std::is_floating_point_v<T> && args.length > 0 && args.rows > 0) {
    LANEWISE_RETURN_IF_ERROR(RunReduce(args, call.workspace.pool(),
                                       {.isa = call.isa(), .limits = call.workspace.limits()}));
  } else {
    for (int64_t row = 0; row < args.rows; ++row) {
      const T* first = reinterpret_cast<const T*>(args.a) + row * args.length;
      y[row] = std::accumulate(first, first + args.length, IdentityOf<T>(args.op), [&](T a, T b) {
        return args.op == ReduceOp::kSum   ? Calculate<Sign::kPlus>(a, b)
               : args.op == ReduceOp::kMax ? std::max(a, b)
                                           : std::min(a, b);
      });
    }
  }
  if (other != InPlaceOfSum::kMean || (std::is_integral_v<T> && args.length == 0))
    return absl::OkStatus();
  using Count = std::conditional_t<std::is_integral_v<T>, int64_t, T>;
  for (int64_t row = 0; row < args.rows; ++row)
    y[row] = static_cast<T>(y[row] / static_cast<Count>(args.length));
  return absl::OkStatus();
}

// Makes a Reduce operator. Given no axes, it reduces them all, or none if noop_with_empty_axes is
// set.
Operator Reduction(Setup& setup, ReduceOp op, int64_t axes_input_from_opset,
                   InPlaceOfSum other = InPlaceOfSum::kNothing) {
  const ListArgument list(setup, "axes", 1, axes_input_from_opset);
  const bool keeps_axes = setup.Int("keepdims", 1) != 0;
  const bool all_by_default = setup.Int("noop_with_empty_axes", 0) == 0;
  return {[=](const OperatorCall& call) {
    const Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const auto axes, list.Get(call));
    LANEWISE_ASSIGN_OR_RETURN(auto reduced, Marked(axes.value_or(Integers()), x.rank()));
    if (!axes || axes->empty()) reduced.assign(x.rank(), all_by_default);
    Shape shape;
    int64_t length = 1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!reduced[axis] || keeps_axes) shape.push_back(reduced[axis] ? 1 : x.shape[axis]);
      if (reduced[axis]) length *= x.shape[axis];
    }
    Integers order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::stable_partition(order.begin(), order.end(), [&](int64_t axis) { return !reduced[axis]; });
    LANEWISE_ASSIGN_OR_RETURN(const Value rows, Permuted(x, order, call.workspace));
    LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, shape));
    const ReduceArgs args = {.op = op,
                             .dtype = x.dtype,
                             .rows = ElementsOf(shape),
                             .length = length,
                             .a = rows.data.get(),
                             .y = y};
    const auto reduce = [&]<typename T>(T) { return ReduceRows<T>(call, args, other); };
    return x.dtype == DType::kBool ? reduce(false) : WithNumber(x.dtype, reduce);
  }};
}

template <typename T>
void SumAlong(const Value& x, int64_t axis, bool exclusive, bool reverse, T* y) {
  const int64_t length = x.shape[axis];
  const int64_t inner = ElementsOf(absl::MakeConstSpan(x.shape).subspan(axis + 1));
  const int64_t lines = length == 0 ? 0 : x.elements() / length;
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t first = line / inner * length * inner + line % inner;
    T sum = 0;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = first + (reverse ? length - 1 - i : i) * inner;
      const T before = std::exchange(sum, Calculate<Sign::kPlus>(sum, x.as<T>()[at]));
      y[at] = exclusive ? before : sum;
    }
  }
}

}  // namespace

NodePtr ReduceNode(ReduceOp op) { return std::make_unique<AcrossChannels>(op); }

absl::StatusOr<Operator> MakeReduceSum(Setup& setup) {
  return Reduction(setup, ReduceOp::kSum, 13);
}
absl::StatusOr<Operator> MakeReduceMean(Setup& setup) {
  return Reduction(setup, ReduceOp::kSum, 18, InPlaceOfSum::kMean);
}
absl::StatusOr<Operator> MakeReduceMax(Setup& setup) {
  return Reduction(setup, ReduceOp::kMax, 18);
}
absl::StatusOr<Operator> MakeReduceMin(Setup& setup) {
  return Reduction(setup, ReduceOp::kMin, 18);
}
absl::StatusOr<Operator> MakeReduceProd(Setup& setup) {
  return Reduction(setup, ReduceOp::kSum, 18, InPlaceOfSum::kProduct);
}
absl::StatusOr<Operator> MakeReduceL2(Setup& setup) {
  return Operator{[sum = Reduction(setup, ReduceOp::kSum, 18)](const OperatorCall& call) {
    const Value x = {DType::kF32, call.in(0).shape, call.in(0).data};
    LANEWISE_ASSIGN_OR_RETURN(Value squares, Calculated(call, Sign::kTimes, x, x));
    Value& y = *call.outputs[0];
    LANEWISE_ASSIGN_OR_RETURN(
        y, Applied(call, sum, {&squares, call.has(1) ? call.inputs[1] : nullptr}));
    MathKernelsFor(call.isa())
        .apply(MathFunction::kSqrt, 0, y.as<float>(), y.elements(), FloatsOf(y));
    return absl::OkStatus();
  }};
}

absl::StatusOr<Operator> MakeCumSum(Setup& setup) {
  return Operator{[exclusive = setup.Int("exclusive", 0) != 0,
                   reverse = setup.Int("reverse", 0) != 0](const OperatorCall& call) {
    const Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const int64_t given_axis, SingleInteger(call, 1, "axis"));
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
    LANEWISE_ASSIGN_OR_RETURN(char* y, call.NewOutput(0, x.shape));
    WithNumber(x.dtype, [&]<typename T>(T) {
      SumAlong(x, axis, exclusive, reverse, reinterpret_cast<T*>(y));
    });
    return absl::OkStatus();
  }};
}

// Before opset 13, a softmax is over its axis and all that follow it, taken together.
absl::StatusOr<Operator> MakeSoftmax(Setup& setup) {
  const bool one_axis = setup.opset() >= 13;
  return Operator{[=, given_axis = setup.Int("axis", one_axis ? -1 : 1)](const OperatorCall& call) {
    const Value& x = call.in(0);
    LANEWISE_ASSIGN_OR_RETURN(const int64_t axis, Wrapped(given_axis, x.rank(), "axis"));
    Integers order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    if (one_axis) std::swap(order[axis], order.back());
    const int64_t columns =
        one_axis ? x.shape[axis] : ElementsOf(absl::MakeConstSpan(x.shape).subspan(axis));
    LANEWISE_ASSIGN_OR_RETURN(const Value rows, Permuted(x, order, call.workspace));
    LANEWISE_ASSIGN_OR_RETURN(const Value y, NewValue(DType::kF32, rows.shape, call.workspace));
    if (x.elements() > 0) {
      constexpr int64_t kFloatsForAThread = 1 << 13;
      call.workspace.pool().ParallelForRanges(
          x.elements() / columns, CeilDiv(kFloatsForAThread, columns),
          [&](int64_t begin, int64_t end) {
            MathKernelsFor(call.isa())
                .softmax(rows.as<float>() + begin * columns, end - begin, columns,
                         FloatsOf(y) + begin * columns);
          });
    }
    LANEWISE_ASSIGN_OR_RETURN(*call.outputs[0], Permuted(y, order, call.workspace));
    return absl::OkStatus();
  }};
}

}  // namespace lanewise::graph
