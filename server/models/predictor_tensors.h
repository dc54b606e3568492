// Where each family of checkpoints keeps a code predictor's tensors.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "server/models/known_tensors.h"
#include "server/models/predictor_config.h"

namespace lanewise {

// Tensors that have the shapes which the config implies, and have not been read yet.
struct PredictorTensors {
  // Errors name the tensor.
  static absl::StatusOr<PredictorTensors> Find(const PredictorSpec& spec, TensorFinder& finder);

  DenseTensors projection;
  std::vector<LayerTensors> layers;
  TensorStack final_norm, heads, tables, first_table;
};

}  // namespace lanewise
