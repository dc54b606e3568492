// Turns each kind of step into a node, and checks its shapes at load, when the length of x is
// unknown.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/graph/node.h"
#include "kernels/ops/chain/steps.h"

namespace lanewise::chain {

// An axis of rate * L + offset, where L is the length of x.
struct Extent {
  static Extent Fixed(int64_t size) { return {0, static_cast<double>(size)}; }

  bool fixed() const { return rate == 0; }
  int64_t size() const { return static_cast<int64_t>(offset); }  // If it is fixed.

  double rate;
  double offset;
  bool rounded = false;  // A stride rounds it down, so that only a call can tell its offset.
};

struct ValueShape {
  Extent length;
  Extent width;
};

struct LoweredStep {
  graph::NodePtr node;
  ValueShape result;
};

// The key of the op's second value in a manifest, such as "gate.by".
const char* OperandKeyOf(const ChainOp& op);

// The channels that its weights are for, if it has any.
std::optional<int64_t> WidthFor(const ChainOp& op);

// Checks the op's options too. `b` is null if the step has no second value. Errors name the key.
absl::StatusOr<LoweredStep> Lower(ChainOp op, const ValueShape& a, const ValueShape* b);

}  // namespace lanewise::chain
