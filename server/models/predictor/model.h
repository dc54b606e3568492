// The "predictor" op of a manifest.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::PredictorConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// Prepares a predictor for upload: replaces the two configs' paths with their text, and has
// `finder` look up every tensor that the predictor needs.
absl::Status MakeSelfContained(v1::PredictorConfig& config, TensorFinder& finder);

// Whether the checkpoint's tensors have the names of a known predictor's.
bool HoldsPredictor(const Checkpoint& checkpoint);

}  // namespace lanewise
