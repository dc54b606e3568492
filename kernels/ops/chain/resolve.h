// From steps that name their values to a region of nodes.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/region.h"
#include "kernels/ops/chain/lower.h"
#include "kernels/ops/chain/steps.h"

namespace lanewise::chain {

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
