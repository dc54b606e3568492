// Norms over the channels: their node, and the operator that a written-out layer norm becomes.
#include "kernels/graph/nodes/layers.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {
namespace {

class Norm final : public Node {
 public:
  // Unless it `absorbs`, a scale that follows stays a node of its own, as chains' stored states
  // need.
  Norm(bool centred, float epsilon, Channels weight, Channels bias, bool absorbs)
      : centred_(centred),
        absorbs_(absorbs),
        epsilon_(epsilon),
        weight_(std::move(weight)),
        bias_(std::move(bias)) {}

  int64_t bytes() const override { return weight_.bytes() + bias_.bytes(); }

  bool AbsorbAfter(const Pointwise& step) override {
    const bool scales = step.kind == Pointwise::Kind::kMultiplyByChannels && weight_.values.empty();
    if (!absorbs_ || !bias_.values.empty() ||
        (!scales && step.kind != Pointwise::Kind::kAddChannels))
      return false;
    (scales ? weight_ : bias_) = Channels::Of({step.channels.begin(), step.channels.end()});
    return true;
  }

  absl::Status Run(const NodeCall& call) const override {
    ValueKernelsFor(call.isa).normalize({.x = call.inputs[0].data,
                                         .x_stride = call.result.width,
                                         .rows = call.rows(),
                                         .columns = call.result.width,
                                         .centred = centred_,
                                         .epsilon = epsilon_,
                                         .weight = weight_.data_or_null(),
                                         .bias = bias_.data_or_null(),
                                         .y = call.result.data,
                                         .y_stride = call.result.width});
    return absl::OkStatus();
  }

 private:
  bool centred_;
  bool absorbs_;
  float epsilon_;
  Channels weight_;
  Channels bias_;
};

}  // namespace

NodePtr NormNode(bool centred, float epsilon, Channels weight, Channels bias) {
  return std::make_unique<Norm>(centred, epsilon, std::move(weight), std::move(bias),
                                /*absorbs=*/false);
}

absl::StatusOr<Operator> MakeCentredNorm(Setup& setup) {
  const float epsilon = setup.Get<float>("epsilon").value_or(0);
  return Operator{.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    const Value& x = call.in(0);
    if (x.rank() == 0) return Invalid("got shape [], expected an axis to normalise");
    if (x.elements() == 0) {
      *call.outputs[0] = x;
      return true;
    }
    return call.Defer(
        std::make_unique<Norm>(/*centred=*/true, epsilon, Channels(), Channels(), /*absorbs=*/true),
        call.inputs, x.rank() - 1, x.shape);
  }};
}

}  // namespace lanewise::graph
