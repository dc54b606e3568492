// Products of two values that both come with the call: a node, and the operator MatMul.
#include "kernels/ops/matmul/matmul.h"

#include <algorithm>
#include <cstring>

#include "kernels/base/floats.h"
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

absl::StatusOr<Value> Multiplied(const Value& a, const Value& b, Workspace& workspace) {
  const MatmulInput input = {a.view(), b.view()};
  LANEWISE_ASSIGN_OR_RETURN(const Shape shape, MatmulShape(input));
  const int64_t work = Bounded({MatmulWork(input)});
  LANEWISE_RETURN_IF_ERROR(workspace.Plan({.multiply_adds = work}));
  LANEWISE_ASSIGN_OR_RETURN(Value y, NewValue(DType::kF32, shape, workspace));
  LANEWISE_RETURN_IF_ERROR(workspace.Spend(work));
  LANEWISE_RETURN_IF_ERROR(MatmulInto(input, reinterpret_cast<float*>(y.data.get()),
                                      workspace.pool(),
                                      {.isa = workspace.isa(), .limits = workspace.limits()}));
  return y;
}

// The rows and the columns of a matrix outside which it is all zeros.
struct Support {
  Range rows;
  Range columns;
};

// Nothing unless it is at most half of the matrix. For most matrices, the first row or two tell.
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

// Those rows and columns of each of a value's matrices.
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

// Relative attention multiplies by a small table that is padded with zeros to twice the length of
// the input. Those zeros add nothing, unless they meet a NaN or an infinity.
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
absl::Status RunMatMul(const OperatorCall& call) {
  Value a = {DType::kF32, call.in(0).shape, call.in(0).data};
  Value b = {DType::kF32, call.in(1).shape, call.in(1).data};
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  if (row) a.shape.insert(a.shape.begin(), 1);
  if (column) b.shape.push_back(1);
  Value& y = *call.outputs[0];
  LANEWISE_ASSIGN_OR_RETURN(y, MultipliedWithoutPadding(a, b, call.workspace));
  if (row) y.shape.erase(y.shape.end() - 2);
  if (column) y.shape.pop_back();
  return absl::OkStatus();
}

}  // namespace

NodePtr MatmulNode(bool transpose_a, bool transpose_b) {
  return std::make_unique<MatrixProduct>(transpose_a, transpose_b);
}

absl::StatusOr<Operator> MakeMatMul(Setup& /*setup*/) { return Operator{RunMatMul}; }

}  // namespace lanewise::graph
