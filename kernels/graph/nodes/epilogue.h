// Nodes for the simple steps that usually follow a layer, and that a layer can often absorb.
#pragma once

#include <memory>

#include "absl/types/span.h"
#include "kernels/graph/node.h"

namespace lanewise::graph {

// A value for each channel, and whatever keeps them alive. It may be empty.
struct Channels {
  static Channels Of(std::vector<float> values);

  const float* data_or_null() const { return values.empty() ? nullptr : values.data(); }
  int64_t bytes() const { return std::ssize(values) * sizeof(float); }

  absl::Span<const float> values = {};
  std::shared_ptr<const void> owner = {};
};

NodePtr ActivationNode(Activation activation);
// input + gain * sin(frequency * input)^2. Each has a value for every channel.
NodePtr SnakeNode(Channels frequency, Channels gain);
// The input, kept between the two bounds.
NodePtr ClampNode(float least, float most);
// input * weight + bias.
NodePtr ScaleNode(Channels weight, Channels bias);
// The sum of its two inputs.
NodePtr ResidualNode();
// activation(first input) * second input, or with `swap`, first input * activation(second input).
NodePtr GateNode(Activation activation, bool swap);
// first(the first half of the channels) * second(their second half).
NodePtr HalvesGateNode(Activation first, Activation second);

}  // namespace lanewise::graph
