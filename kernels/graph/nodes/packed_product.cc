// MatMul and Gemm with constant weights, which are packed at load as a dense layer.
#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/graph/nodes/compose.h"
#include "kernels/ops/dense/dense.h"

namespace lanewise::graph {
namespace {

DenseRows RowsFor(const Dense& dense, int64_t count, const float* x, float* y) {
  return {count,
          {DType::kF32, x, dense.inputs()},
          {DType::kF32, nullptr, dense.outputs()},
          {DType::kF32, y, dense.outputs()}};
}

// The node for packed weights. Unlike DenseLayer it absorbs nothing: that would change the Dense's
// epilogue, and the regions of all the calls share one Dense.
class SharedDenseLayer final : public Node {
 public:
  explicit SharedDenseLayer(std::shared_ptr<const Dense> dense) : dense_(std::move(dense)) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, dense_->outputs()};
  }
  int64_t weight_work() const override { return dense_->CostOf(1).multiply_adds; }
  Cost CostOf(const NodeCall& call) const override {
    return {0, dense_->CostOf(call.rows()).scratch_bytes, Node::CostOf(call).multiply_adds};
  }
  absl::Status Run(const NodeCall& call) const override {
    return dense_->ApplyTo(RowsFor(*dense_, call.rows(), call.inputs[0].data, call.result.data),
                           call.pool, nullptr);
  }

 private:
  std::shared_ptr<const Dense> dense_;
};

// Multiplies without deferring. That is for a lone row, such as a speaker's style. Its result is
// most often a scale for a signal's channels, and computing it in the signal's region would make
// that region end early.
absl::Status MultiplyNow(const OperatorCall& call, const Dense& dense) {
  const int64_t rows = call.in(0).elements() / dense.inputs();
  Shape shape = call.in(0).shape;
  shape.back() = dense.outputs();
  LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(shape));
  if (rows == 0) return absl::OkStatus();
  const Cost cost = dense.CostOf(rows);
  LANEWISE_RETURN_IF_ERROR(call.workspace.Plan({0, cost.scratch_bytes, cost.multiply_adds}));
  LANEWISE_RETURN_IF_ERROR(call.workspace.Spend(cost.multiply_adds));
  return dense.ApplyTo(RowsFor(dense, rows, call.in(0).as<float>(), y), call.workspace.pool(),
                       nullptr);
}

bool IsFiniteConstant(const Value* value) {
  return value != nullptr && value->dtype == DType::kF32 && value->elements() > 0 &&
         !FindNonFinite(DType::kF32, value->data.get(), value->elements());
}

}  // namespace

bool CanPackProduct(const Setup& setup, bool by_output) {
  const Value* weight = setup.constant(1);
  if (!IsFiniteConstant(weight) || weight->rank() != 2 ||
      std::max(weight->shape[0], weight->shape[1]) > PackedMatrix::kMaxAxis)
    return false;
  return !setup.has(2) || (IsFiniteConstant(setup.constant(2)) &&
                           setup.constant(2)->shape == Shape{weight->shape[by_output ? 0 : 1]});
}

absl::StatusOr<Operator> PackedProduct(Setup& setup, bool by_output) {
  Operator op = {.packed_from = 1, .row_work = setup.constant(1)->elements()};
  // Some models run one layer many times, so operators with the same weights share one packed copy.
  std::weak_ptr<const void>& shared = setup.Shared(by_output ? "rows" : "columns", op.packed_from);
  auto dense = std::static_pointer_cast<const Dense>(shared.lock());
  if (dense == nullptr) {
    DenseWeights weights = {setup.constant(1)->view(), !by_output};
    if (setup.has(2)) weights.bias = setup.constant(2)->view();
    LANEWISE_ASSIGN_OR_RETURN(Dense packed, Dense::Pack(weights, {.isa = setup.isa()}));
    op.bytes = packed.bytes();
    shared = dense = std::make_shared<Dense>(std::move(packed));
  }
  op.summary = absl::StrCat(dense->inputs(), " to ", dense->outputs());
  op.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Value& x = call.in(0);
    if (x.rank() == 0 || x.shape.back() != dense->inputs())
      return Invalid("got shape ", ShapeString(x.shape), ", expected [..., ", dense->inputs(), "]");
    if (x.elements() <= dense->inputs()) return false;
    return call.Defer(std::make_unique<SharedDenseLayer>(dense), call.inputs, x.rank() - 1,
                      x.shape);
  };
  op.run = [=](const OperatorCall& call) { return MultiplyNow(call, *dense); };
  return op;
}

}  // namespace lanewise::graph
