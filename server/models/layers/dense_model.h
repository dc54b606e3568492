// The "dense" op as a model.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/dense/dense.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

// Parses a "precision" option. An empty name gives nothing, which means the precision that the
// weights are stored in.
absl::StatusOr<std::optional<DType>> PrecisionNamed(const std::string& name);

absl::StatusOr<Dense> LoadDense(const v1::DenseConfig& config, TensorFinder& finder,
                                const Engine& engine);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::DenseConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

}  // namespace lanewise
