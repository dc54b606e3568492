// From a model's entry in a manifest to the packed model.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

// Loads a model of any op, and sets its fingerprint. `finder` must already have the model's file
// open.
absl::StatusOr<std::unique_ptr<Model>> LoadAnyModel(const v1::ModelConfig& config,
                                                    TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
