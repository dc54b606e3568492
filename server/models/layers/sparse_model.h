// The "sparse" op as a model.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/ops/sparse/sparse.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/models/load/tensor_finder.h"
#include "server/models/model.h"

namespace lanewise {

absl::StatusOr<Sparse> LoadSparse(const v1::SparseConfig& config, TensorFinder& finder,
                                  const Engine& engine);

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const v1::SparseConfig& config,
                                                 TensorFinder& finder, const Engine& engine);

// If scipy.sparse.save_npz wrote the model's file, fills in the names and the shape from it.
absl::Status NameSciPyParts(TensorFinder& finder, v1::SparseConfig& config);

}  // namespace lanewise
