// Turns a chain's steps into a region of nodes, at load. resolve.cc looks up the values that the
// steps name, and lower.cc makes each step's node. Shapes are checked as far as they can be before
// the length of x is known.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/node.h"
#include "kernels/graph/region.h"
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

struct Program {
  ChainOptions options;
  // The region's inputs are x and then ChainOptions::inputs. Its outputs are the last step's result
  // and then ChainOptions::outputs.
  graph::Region region = {};
  std::vector<ValueShape> shapes = {};  // Indexed by signal.
  std::deque<std::string> labels = {};  // The steps' labels, which the region borrows.
  bool picks = false;                   // Whether the last step is heads.
  bool convolves = false;
};

// Looks up the values that the steps name, and wires the steps' nodes into a region. Errors name
// the step and the key.
absl::StatusOr<Program> Resolve(std::vector<ChainStep> steps, const ChainOptions& options);

}  // namespace lanewise::chain
