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
  // Its inputs are x and then the further ones. Its outputs are the last result, then the named
  // ones.
  graph::Region region = {};
  std::vector<ValueShape> shapes = {};  // By signal.
  std::deque<std::string> labels = {};  // The region borrows them.
  bool picks = false;                   // The last step is heads.
  bool convolves = false;
};

// Errors name the step and the key.
absl::StatusOr<Program> Resolve(std::vector<ChainStep> steps, const ChainOptions& options);

}  // namespace lanewise::chain
