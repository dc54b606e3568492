// The "predictor" op of a manifest.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/model.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::PredictorConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// For an upload: puts the two configs' text in place of their paths, and has `finder` find the
// tensors.
absl::Status MakeSelfContained(v1::PredictorConfig& config, TensorFinder& finder);

// Whether its tensors are named as a predictor's are.
bool HoldsPredictor(const Checkpoint& checkpoint);

}  // namespace lanewise
