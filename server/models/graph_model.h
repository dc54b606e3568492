// The `graph` op: a whole model from an ONNX file, with the file's own inputs and outputs.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/model.h"
#include "server/models/tensor_finder.h"

namespace lanewise {

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::GraphConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
