// Turns each kind of step into a node, and checks its shapes at load, when the length of x is
// unknown.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/graph/node.h"
#include "kernels/ops/chain/steps.h"

namespace lanewise::chain {

// The size of an axis, as far as it is known at load: rate * L + offset, where L is the length of
// x.
struct Extent {
  static Extent Fixed(int64_t size) { return {0, static_cast<double>(size)}; }

  bool fixed() const { return rate == 0; }
  int64_t size() const { return static_cast<int64_t>(offset); }  // Only meaningful if fixed().

  double rate;
  double offset;
  // Set after a stride, which rounds the size down. The exact size is then known only in a call.
  bool rounded = false;
};

struct ValueShape {
  Extent length;
  Extent width;
};

struct LoweredStep {
  graph::NodePtr node;
  ValueShape result;
};

// The manifest key that names the op's second value, such as "gate.by". Error messages use it.
const char* OperandKeyOf(const ChainOp& op);

// How many input channels the op's weights are for, if it has weights.
std::optional<int64_t> WidthFor(const ChainOp& op);

// Checks a step's options and shapes, and makes its node. `a` is its input, and `b` its second
// value or null. Errors name the manifest key at fault.
absl::StatusOr<LoweredStep> Lower(ChainOp op, const ValueShape& a, const ValueShape* b);

}  // namespace lanewise::chain
