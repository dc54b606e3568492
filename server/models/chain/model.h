// The "chain" op as a model. Loading one writes out its repeats (repeats.cc), loads each step
// (steps.cc), and builds the chain from those (model.cc).
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/chain/steps.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

// One step of a chain whose repeats have been written out.
struct FlatStep {
  // Never a repeat. Each "*" in its tensors' names has been replaced by the round.
  v1::ChainStep config;
  // The step's own name, and the names of the repeats that end with it.
  std::vector<std::string> names;
  std::string label;  // Such as `steps[0].repeat.steps[2] "h" in round 5`.
};

// Writes a chain's repeats out as a plain list of steps. It fails as soon as the list would exceed
// the limit on steps.
absl::StatusOr<std::vector<FlatStep>> ExpandRepeats(const v1::ChainConfig& config);

// Loads one step's weights and options. Errors name the key, and leave naming the step to the
// caller.
absl::StatusOr<ChainStep> LoadStep(const FlatStep& step, TensorFinder& finder,
                                   const Engine& engine);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::ChainConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
