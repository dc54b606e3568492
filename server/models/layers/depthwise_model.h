// The "depthwise" op as a model.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

absl::StatusOr<Depthwise> LoadDepthwise(const v1::DepthwiseConfig& config, TensorFinder& finder,
                                        const Engine& engine);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::DepthwiseConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
