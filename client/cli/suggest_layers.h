// `lanewise init --layers`: a model for each of a checkpoint's layers that one op can serve.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/suggest.h"
#include "server/weights/checkpoint.h"

namespace lanewise {

struct LeftOut {
  StoredTensor tensor;
  std::string reason;
};

struct LayerSuggestions {
  std::vector<Suggestion> models;
  std::vector<LeftOut> left_out;  // Each other tensor that matched, but for the models' biases.
};

// Takes the tensors whose names hold a match of `pattern`. Each model has been loaded once, so the
// server will take it. It is an error if none is left, or if a match is only a part of a weight.
absl::StatusOr<LayerSuggestions> SuggestLayers(const Checkpoint& checkpoint,
                                               const std::string& pattern);

}  // namespace lanewise
