// Products of two values that both come with the call: a node, and the operator MatMul.
#include "kernels/ops/matmul/matmul.h"

#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

class MatrixProduct final : public Node {
 public:
  MatrixProduct(bool transpose_a, bool transpose_b) : transpose_a_(transpose_a), transpose_b_(transpose_b) {}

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
    return {.multiply_adds = Node::CostOf(call).multiply_adds +
                             Bounded({call.batch, call.result.range.size(), transpose_a_ ? a.range.size() : a.width,
                                      RoundUp(call.result.width, kStrip)})};
  }

  absl::Status Run(const NodeCall& call) const override {
    const auto view = [&](const Rows& rows) {
      return TensorView::Of<float>({rows.data, static_cast<size_t>(call.batch * rows.range.size() * rows.width)},
                                   {call.batch, rows.range.size(), rows.width});
    };
    return MatmulInto({view(call.inputs[0]), view(call.inputs[1]), transpose_a_, transpose_b_}, call.result.data,
                      call.pool, {.isa = call.isa, .limits = call.limits});
  }

 private:
  bool transpose_a_;
  bool transpose_b_;
};

// As in NumPy, a vector is a matrix of one row on the left and of one column on the right, and the
// result does not have that axis.
absl::Status RunMatMul(const OperatorCall& call) {
  MatmulInput input = {call.in(0).view(), call.in(1).view()};
  const bool row = input.a.shape.size() == 1;
  const bool column = input.b.shape.size() == 1;
  if (row) input.a.shape.insert(input.a.shape.begin(), 1);
  if (column) input.b.shape.push_back(1);
  LANEWISE_ASSIGN_OR_RETURN(Shape shape, MatmulShape(input));
  const int64_t work = Bounded({MatmulWork(input)});
  if (row) shape.erase(shape.end() - 2);
  if (column) shape.pop_back();
  LANEWISE_RETURN_IF_ERROR(call.workspace.Plan({.multiply_adds = work}));
  LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(shape));
  LANEWISE_RETURN_IF_ERROR(call.workspace.Spend(work));
  return MatmulInto(input, y, call.workspace.pool(), {.isa = call.isa(), .limits = call.workspace.limits()});
}

}  // namespace

NodePtr MatmulNode(bool transpose_a, bool transpose_b) {
  return std::make_unique<MatrixProduct>(transpose_a, transpose_b);
}

absl::StatusOr<Operator> MakeMatMul(Setup& /*setup*/) { return Operator{RunMatMul}; }

}  // namespace lanewise::graph
