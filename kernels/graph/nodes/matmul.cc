// Matrix products: the node that multiplies two signals, and the operators MatMul and Gemm.
// packed_product.cc takes over when the weights are constants.
#include "kernels/ops/matmul/matmul.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/base/floats.h"
#include "kernels/graph/nodes/compose.h"
#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/nodes/strided.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

class MatrixProduct final : public Node {
 public:
  MatrixProduct(bool transpose_a, bool transpose_b)
      : transpose_a_(transpose_a), transpose_b_(transpose_b) {}

  Reach reach() const override { return Reach::kWhole; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    Size a = inputs[0];
    Size b = inputs[1];
    if (transpose_a_) std::swap(a.length, a.width);
    if (transpose_b_) std::swap(b.length, b.width);
    if (a.width != b.length) return UnequalLengths(a.width, b.length);
    return Size{a.length, b.width};
  }
  Cost CostOf(const NodeCall& call) const override {
    const Rows& a = call.inputs[0];
    return {.multiply_adds =
                Node::CostOf(call).multiply_adds + Bounded({call.batch, call.result.range.size(),
                                                            transpose_a_ ? a.range.size() : a.width,
                                                            RoundUp(call.result.width, kStrip)})};
  }

  absl::Status Run(const NodeCall& call) const override {
    const auto view = [&](const Rows& rows) {
      return TensorView::Of<float>(
          {rows.data, static_cast<size_t>(call.batch * rows.range.size() * rows.width)},
          {call.batch, rows.range.size(), rows.width});
    };
    return MatmulInto({view(call.inputs[0]), view(call.inputs[1]), transpose_a_, transpose_b_},
                      call.result.data, call.pool, {.isa = call.isa, .limits = call.limits});
  }

 private:
  bool transpose_a_;
  bool transpose_b_;
};

// The rectangle of a matrix outside which it is all zeros.
struct Support {
  Range rows;
  Range columns;
};

// Finds a matrix's support, or returns nothing if that is more than half of the matrix. Rows are
// taken from both ends in turn, so that a dense matrix is ruled out after two of them.
std::optional<Support> SmallSupport(const float* values, int64_t rows, int64_t columns) {
  Support found = {{rows, 0}, {columns, 0}};
  const auto is_used = [](float value) { return value != 0; };
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t row = i % 2 == 0 ? i / 2 : rows - 1 - i / 2;
    const absl::Span<const float> line(values + row * columns, columns);
    const int64_t begin = std::find_if(line.begin(), line.end(), is_used) - line.begin();
    if (begin == columns) continue;
    const int64_t end = line.rend() - std::find_if(line.rbegin(), line.rend(), is_used);
    found = {{std::min(found.rows.begin, row), std::max(found.rows.end, row + 1)},
             {std::min(found.columns.begin, begin), std::max(found.columns.end, end)}};
    if (2 * found.rows.size() * found.columns.size() > rows * columns) return std::nullopt;
  }
  return found.rows.end > 0 ? std::optional(found) : std::nullopt;
}

// Copies the rectangle `part` out of each of a value's matrices.
absl::StatusOr<Value> PartOf(const Value& value, const Support& part, Workspace& workspace) {
  Shape shape = value.shape;
  shape.end()[-2] = part.rows.size();
  shape.back() = part.columns.size();
  if (shape == value.shape) return value;
  LANEWISE_ASSIGN_OR_RETURN(Value copy, NewValue(DType::kF32, shape, workspace));
  Strided from = Strided::Of(value);
  from.data += (part.rows.begin * value.shape.back() + part.columns.begin) * sizeof(float);
  CopyStrided(DType::kF32, shape, from, Strided::Of(copy), workspace);
  return copy;
}

// Multiplies only by the part of `b` that is not zeros, if that is small. Relative attention
// multiplies by a small table that is padded with zeros to twice the length of the input. Those
// zeros add nothing, unless they meet a NaN or an infinity in `a`.
absl::StatusOr<Value> MultipliedWithoutPadding(const Value& a, const Value& b,
                                               Workspace& workspace) {
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, MatmulShape({a.view(), b.view()}));
  const int64_t depth = a.shape.back();
  const int64_t columns = b.shape.back();
  const auto used = a.elements() > 0 && b.elements() == depth * columns
                        ? SmallSupport(b.as<float>(), depth, columns)
                        : std::nullopt;
  if (!used || FindNonFinite(DType::kF32, a.data.get(), a.elements()))
    return Multiplied(a, b, workspace);
  LANEWISE_ASSIGN_OR_RETURN(const Value left,
                            PartOf(a, {{0, a.shape.end()[-2]}, used->rows}, workspace));
  LANEWISE_ASSIGN_OR_RETURN(const Value right, PartOf(b, *used, workspace));
  LANEWISE_ASSIGN_OR_RETURN(Value product, Multiplied(left, right, workspace));
  if (product.shape == shape) return product;
  LANEWISE_ASSIGN_OR_RETURN(Value y, NewValue(DType::kF32, shape, workspace));
  std::memset(y.data.get(), 0, y.elements() * sizeof(float));
  Strided to = Strided::Of(y);
  to.data += used->columns.begin * sizeof(float);
  CopyStrided(DType::kF32, product.shape, Strided::Of(product), to, workspace);
  return y;
}

// As in NumPy, a vector is a matrix of one row on the left and of one column on the right, and the
// result does not have that axis.
absl::StatusOr<Value> ProductAsInNumPy(const Value& left, const Value& right,
                                       Workspace& workspace) {
  Value a = {DType::kF32, left.shape, left.data};
  Value b = {DType::kF32, right.shape, right.data};
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  if (row) a.shape.insert(a.shape.begin(), 1);
  if (column) b.shape.push_back(1);
  LANEWISE_ASSIGN_OR_RETURN(Value y, MultipliedWithoutPadding(a, b, workspace));
  if (row) y.shape.erase(y.shape.end() - 2);
  if (column) y.shape.pop_back();
  return y;
}

absl::Status RunMatMul(const OperatorCall& call) {
  return SetOutput(call, ProductAsInNumPy(call.in(0), call.in(1), call.workspace)).status();
}

struct GemmRule {
  bool transposed[2];
  float alpha;
  float beta;
};

absl::StatusOr<Value> GeneralProduct(const OperatorCall& call, const GemmRule& rule) {
  if (call.in(1).rank() != 2)
    return Invalid("B: got shape ", ShapeString(call.in(1).shape), ", expected a matrix");
  Value factors[2];
  for (const int i : {0, 1}) {
    Integers order(call.in(i).rank());
    std::iota(order.begin(), order.end(), 0);
    if (rule.transposed[i] && order.size() > 1) std::swap(order.end()[-1], order.end()[-2]);
    LANEWISE_ASSIGN_OR_RETURN(factors[i], Permuted(call.in(i), order, call.workspace));
  }
  LANEWISE_ASSIGN_OR_RETURN(Value y, ProductAsInNumPy(factors[0], factors[1], call.workspace));
  LANEWISE_ASSIGN_OR_RETURN(y, Calculated(call, Sign::kTimes, y, NumberValue(rule.alpha)));
  if (!call.has(2) || rule.beta == 0) return y;
  LANEWISE_ASSIGN_OR_RETURN(const Value bias,
                            Calculated(call, Sign::kTimes, call.in(2), NumberValue(rule.beta)));
  return Calculated(call, Sign::kPlus, y, bias);
}

}  // namespace

absl::StatusOr<Value> Multiplied(const Value& a, const Value& b, Workspace& workspace) {
  const MatmulInput input = {a.view(), b.view()};
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, MatmulShape(input));
  const int64_t work = Bounded({MatmulWork(input)});
  LANEWISE_RETURN_IF_ERROR(workspace.Plan({.multiply_adds = work}));
  LANEWISE_ASSIGN_OR_RETURN(Value y, NewValue(DType::kF32, shape, workspace));
  LANEWISE_RETURN_IF_ERROR(workspace.Spend(work));
  LANEWISE_RETURN_IF_ERROR(MatmulInto(input, FloatsOf(y), workspace.pool(),
                                      {.isa = workspace.isa(), .limits = workspace.limits()}));
  return y;
}

NodePtr MatmulNode(bool transpose_a, bool transpose_b) {
  return std::make_unique<MatrixProduct>(transpose_a, transpose_b);
}

absl::StatusOr<Operator> MakeMatMul(Setup& setup) {
  if (!CanPackProduct(setup, /*by_output=*/false)) return Operator{RunMatMul};
  return PackedProduct(setup, /*by_output=*/false);
}

absl::StatusOr<Operator> MakeGemm(Setup& setup) {
  const GemmRule rule = {{setup.Int("transA", 0) != 0, setup.Int("transB", 0) != 0},
                         setup.Get<float>("alpha").value_or(1),
                         setup.Get<float>("beta").value_or(1)};
  if (!rule.transposed[0] && rule.alpha == 1 && rule.beta == 1 &&
      CanPackProduct(setup, rule.transposed[1]))
    return PackedProduct(setup, rule.transposed[1]);
  return Operator{[=](const OperatorCall& call) {
    return SetOutput(call, GeneralProduct(call, rule)).status();
  }};
}

}  // namespace lanewise::graph
