// Nodes for the elementwise operations that usually follow a layer. Most describe themselves with
// Node::pointwise, so that the layer can absorb them into its epilogue.
#pragma once

#include <memory>

#include "absl/types/span.h"
#include "kernels/graph/node.h"

namespace lanewise::graph {

// A value for each channel, which may be absent, and the owner that keeps the values alive.
struct Channels {
  static Channels Of(std::vector<float> values);

  const float* data_or_null() const { return values.empty() ? nullptr : values.data(); }
  int64_t bytes() const { return std::ssize(values) * sizeof(float); }

  absl::Span<const float> values = {};
  std::shared_ptr<const void> owner = {};
};

NodePtr ActivationNode(Activation activation);
// input + gain * sin(frequency * input)^2. The frequency and the gain each have a value for every
// channel.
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
