// The "predictor" op of a manifest.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"
#include "server/models/predictor/config.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::PredictorConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// Prepares a predictor for upload: replaces the two configs' paths with their text, and has
// `finder` look up every tensor that the predictor needs.
absl::Status MakeSelfContained(v1::PredictorConfig& config, TensorFinder& finder);

// The family of the predictor that the checkpoint holds, going by its tensors' names. It is nothing
// if they are not those of a known predictor.
std::optional<PredictorFamily> PredictorIn(const Checkpoint& checkpoint);

}  // namespace lanewise
