#include "kernels/graph/nodes/epilogue.h"

#include <utility>

namespace lanewise::graph {
namespace {

// Arguments for the `finish` kernel that just copy a call's first input to its result. Each node
// adds its own operation to them.
FinishArgs CopyOf(const NodeCall& call) {
  return {.sums = call.inputs[0].data,
          .sums_stride = call.inputs[0].width,
          .rows = call.rows(),
          .columns = call.result.width,
          .out = {DType::kF32, call.result.data, call.result.width}};
}

absl::Status Finish(const NodeCall& call, const FinishArgs& args) {
  ValueKernelsFor(call.isa).finish(args);
  return absl::OkStatus();
}

// Runs the kernel on all the rows as one long row, which fills the vectors even if rows are narrow.
// Every operand must have the result's shape.
absl::Status FinishAsOneRow(const NodeCall& call, FinishArgs args) {
  args.columns *= std::exchange(args.rows, 1);
  return Finish(call, args);
}

class Activate final : public Node {
 public:
  explicit Activate(Activation activation) : activation_(activation) {}

  Pointwise pointwise() const override { return {Pointwise::Kind::kActivation, activation_}; }
  absl::Status Run(const NodeCall& call) const override {
    FinishArgs args = CopyOf(call);
    args.activation = activation_;
    return FinishAsOneRow(call, args);
  }

 private:
  Activation activation_;
};

class Snake final : public Node {
 public:
  Snake(Channels frequency, Channels gain)
      : frequency_(std::move(frequency)), gain_(std::move(gain)) {}

  int64_t bytes() const override { return frequency_.bytes() + gain_.bytes(); }
  Pointwise pointwise() const override {
    return {.kind = Pointwise::Kind::kSnake, .channels = frequency_.values, .gains = gain_.values};
  }
  absl::Status Run(const NodeCall& call) const override {
    ValueKernelsFor(call.isa).snake({call.inputs[0].data, call.rows(), call.result.width,
                                     frequency_.values.data(), gain_.values.data(),
                                     call.result.data});
    return absl::OkStatus();
  }

 private:
  Channels frequency_;
  Channels gain_;
};

class Clamp final : public Node {
 public:
  Clamp(float least, float most) : least_(least), most_(most) {}

  absl::Status Run(const NodeCall& call) const override {
    const float* const x = call.inputs[0].data;
    std::transform(x, x + call.rows() * call.result.width, call.result.data,
                   [least = least_, most = most_](float value) {
                     return std::min(std::max(value, least), most);
                   });
    return absl::OkStatus();
  }

 private:
  float least_;
  float most_;
};

class Scale final : public Node {
 public:
  Scale(Channels weight, Channels bias) : weight_(std::move(weight)), bias_(std::move(bias)) {}

  int64_t bytes() const override { return weight_.bytes() + bias_.bytes(); }
  Pointwise pointwise() const override {
    if (bias_.values.empty())
      return {.kind = Pointwise::Kind::kMultiplyByChannels, .channels = weight_.values};
    if (weight_.values.empty())
      return {.kind = Pointwise::Kind::kAddChannels, .channels = bias_.values};
    return {};
  }
  absl::Status Run(const NodeCall& call) const override {
    FinishArgs args = CopyOf(call);
    args.scale = weight_.data_or_null();
    args.residual = {DType::kF32, bias_.data_or_null(), 0};
    return Finish(call, args);
  }

 private:
  Channels weight_;
  Channels bias_;
};

class Residual final : public Node {
 public:
  Pointwise pointwise() const override { return {Pointwise::Kind::kAdd}; }
  absl::Status Run(const NodeCall& call) const override {
    FinishArgs args = CopyOf(call);
    args.residual = {DType::kF32, call.inputs[1].data, call.result.width};
    return FinishAsOneRow(call, args);
  }
};

class Gate final : public Node {
 public:
  Gate(Activation activation, bool swap) : activation_(activation), swap_(swap) {}

  Pointwise pointwise() const override {
    return {activation_ == Activation::kNone ? Pointwise::Kind::kMultiply
                                             : Pointwise::Kind::kOther};
  }
  absl::Status Run(const NodeCall& call) const override {
    FinishArgs args = CopyOf(call);
    args.activation = activation_;
    args.scale = call.inputs[1].data;
    if (swap_) std::swap(args.sums, args.scale);
    return FinishAsOneRow(call, args);
  }

 private:
  Activation activation_;
  bool swap_;
};

class HalvesGate final : public Node {
 public:
  HalvesGate(Activation first, Activation second) : first_(first), second_(second) {}

  absl::StatusOr<Size> SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const override {
    return Size{inputs[0].length, inputs[0].width / 2};
  }
  Pointwise pointwise() const override { return {Pointwise::Kind::kGate, first_, second_}; }
  absl::Status Run(const NodeCall& call) const override {
    FinishArgs second = CopyOf(call);
    second.sums += call.result.width;
    second.activation = second_;
    FinishArgs args = CopyOf(call);
    args.activation = first_;
    if (first_ == Activation::kNone) std::swap(args, second);
    args.scale = second.sums;
    args.scale_stride = second.sums_stride;
    if (second.activation != Activation::kNone) {
      ValueKernelsFor(call.isa).finish(second);
      args.scale = call.result.data;
      args.scale_stride = call.result.width;
    }
    return Finish(call, args);
  }

 private:
  Activation first_;
  Activation second_;
};

}  // namespace

Channels Channels::Of(std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {*owner, owner};
}

NodePtr ActivationNode(Activation activation) { return std::make_unique<Activate>(activation); }
NodePtr SnakeNode(Channels frequency, Channels gain) {
  return std::make_unique<Snake>(std::move(frequency), std::move(gain));
}

NodePtr ClampNode(float least, float most) { return std::make_unique<Clamp>(least, most); }

NodePtr ScaleNode(Channels weight, Channels bias) {
  return std::make_unique<Scale>(std::move(weight), std::move(bias));
}
NodePtr ResidualNode() { return std::make_unique<Residual>(); }
NodePtr GateNode(Activation activation, bool swap) {
  return std::make_unique<Gate>(activation, swap);
}
NodePtr HalvesGateNode(Activation first, Activation second) {
  return std::make_unique<HalvesGate>(first, second);
}

}  // namespace lanewise::graph
