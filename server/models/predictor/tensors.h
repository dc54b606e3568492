// Finds a code predictor's tensors in each family of checkpoints, and packs them.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/predictor/predictor.h"
#include "server/models/load/known_tensors.h"
#include "server/models/model.h"
#include "server/models/predictor/config.h"

namespace lanewise {

// Tensors that have the shapes which the config implies, and have not been read yet.
struct PredictorTensors {
  // Errors name the tensor.
  static absl::StatusOr<PredictorTensors> Find(const PredictorSpec& spec, TensorFinder& finder);

  DenseTensors projection;
  std::vector<LayerTensors> layers;
  TensorStack final_norm, heads, tables, first_table;
};

// Reads and packs the tensors. `precision` applies to the layers' matrices, and not to the heads or
// the embeddings.
absl::StatusOr<Predictor> PackPredictor(const PredictorSpec& spec, const PredictorTensors& tensors,
                                        std::optional<DType> precision, const Engine& engine);

}  // namespace lanewise
