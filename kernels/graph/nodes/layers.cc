// The nodes for the dense, sparse, heads and elementwise ops.
#include "kernels/graph/nodes/layers.h"

#include <cstring>

#include "kernels/base/status_macros.h"
#include "kernels/ops/elementwise/elementwise.h"

namespace lanewise::graph {
namespace {

TensorView ViewOf(const NodeCall& call, const Rows& rows) {
  return TensorView::Of<float>({rows.data, static_cast<size_t>(call.rows() * rows.width)},
                               {call.rows(), rows.width});
}

// Its second input, if it has absorbed one, is a residual.
class DenseLayer final : public Node {
 public:
  explicit DenseLayer(Dense dense)
      : dense_(std::move(dense)), work_(dense_.CostOf(1).multiply_adds) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    if (adds_ && inputs[1].width != dense_.outputs())
      return UnequalLengths(dense_.outputs(), inputs[1].width);
    return Size{inputs[0].length, dense_.outputs()};
  }
  int64_t weight_work() const override { return work_; }
  Cost CostOf(const NodeCall& call) const override {
    return {0, dense_.CostOf(call.rows()).scratch_bytes, Node::CostOf(call).multiply_adds};
  }
  int64_t bytes() const override { return dense_.bytes(); }

  // The layer's epilogue rounds after the activation, the scale and the residual, so absorbing them
  // changes no bits.
  bool AbsorbAfter(const Pointwise& other) override {
    if (adds_) return false;
    if (other.kind == Pointwise::Kind::kActivation)
      return dense_.AbsorbActivation(other.activation);
    if (other.kind == Pointwise::Kind::kMultiplyByChannels)
      return dense_.AbsorbScale(other.channels);
    return adds_ = other.kind == Pointwise::Kind::kAdd;
  }

  absl::Status Run(const NodeCall& call) const override {
    return dense_.ApplyTo(
        {.count = call.rows(),
         .x = {DType::kF32, call.inputs[0].data, dense_.inputs()},
         .residual = {DType::kF32, adds_ ? call.inputs[1].data : nullptr, dense_.outputs()},
         .y = {DType::kF32, call.result.data, dense_.outputs()}},
        call.pool, nullptr);
  }

 private:
  Dense dense_;
  int64_t work_;
  bool adds_ = false;
};

class SparseLayer final : public Node {
 public:
  explicit SparseLayer(Sparse sparse)
      : sparse_(std::move(sparse)), work_(sparse_.CostOf(1).multiply_adds) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, sparse_.packed().outputs};
  }
  int64_t weight_work() const override { return work_; }
  Cost CostOf(const NodeCall& call) const override {
    return {0, sparse_.CostOf(call.rows()).scratch_bytes, Node::CostOf(call).multiply_adds};
  }
  int64_t bytes() const override { return sparse_.packed().bytes(); }
  absl::Status Run(const NodeCall& call) const override {
    return sparse_.ApplyTo(call.inputs[0].data, call.rows(), call.result.data, call.pool);
  }

 private:
  Sparse sparse_;
  int64_t work_;
};

class HeadsLayer final : public Node {
 public:
  explicit HeadsLayer(Heads heads) : heads_(std::move(heads)) {}

  // Heads are row-wise, but declaring a window makes them a stage of their own. They then get many
  // rows for each reading of their weights.
  Reach reach() const override { return Reach::kWindow; }
  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, 2 * heads_.shape().heads};
  }
  int64_t weight_work() const override {
    return heads_.shape().heads * heads_.shape().vocab * heads_.shape().width;
  }
  int64_t bytes() const override { return heads_.bytes(); }

  absl::Status Run(const NodeCall& call) const override {
    const absl::StatusOr<HeadsOutput> picks =
        heads_.Argmax({.x = ViewOf(call, call.inputs[0])}, call.pool, call.limits);
    if (absl::IsInvalidArgument(picks.status()))
      return Invalid("got a NaN or an infinity, or a score overflows f32");
    LANEWISE_RETURN_IF_ERROR(picks.status());
    const int64_t heads = heads_.shape().heads;
    const int64_t bytes = heads * sizeof(float);
    for (int64_t row = 0; row < call.rows(); ++row) {
      std::memcpy(call.result.data + 2 * row * heads, &picks->index.bytes[row * bytes], bytes);
      std::memcpy(call.result.data + (2 * row + 1) * heads, &picks->score.bytes[row * bytes],
                  bytes);
    }
    return absl::OkStatus();
  }

 private:
  Heads heads_;
};

class ElementwiseLayer final : public Node {
 public:
  ElementwiseLayer(ElementwiseOp op, std::optional<double> scalar) : op_(op), scalar_(scalar) {}

  absl::Status Run(const NodeCall& call) const override {
    ElementwiseInput input = {.op = op_, .a = ViewOf(call, call.inputs[0]), .scalar = scalar_};
    if (call.inputs.size() > 1) input.b = ViewOf(call, call.inputs[1]);
    return ElementwiseInto(input, {reinterpret_cast<char*>(call.result.data), input.a.bytes.size()},
                           call.pool, {.isa = call.isa});
  }

 private:
  ElementwiseOp op_;
  std::optional<double> scalar_;
};

}  // namespace

NodePtr DenseNode(Dense dense) { return std::make_unique<DenseLayer>(std::move(dense)); }
NodePtr SparseNode(Sparse sparse) { return std::make_unique<SparseLayer>(std::move(sparse)); }
NodePtr HeadsNode(Heads heads) { return std::make_unique<HeadsLayer>(std::move(heads)); }
NodePtr ElementwiseNode(ElementwiseOp op, std::optional<double> scalar) {
  return std::make_unique<ElementwiseLayer>(op, scalar);
}

}  // namespace lanewise::graph
