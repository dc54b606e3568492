// From a model's entry in a manifest to the packed model.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/model.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

// `finder` already has the model's file. The model gets its fingerprint.
absl::StatusOr<std::unique_ptr<Model>> LoadAnyModel(const v1::ModelConfig& config,
                                                    TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
