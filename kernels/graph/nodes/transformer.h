// Adds a causal transformer to a region: pre-norm layers with grouped-query attention. Predictors
// and codecs are built with it.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/region.h"
#include "kernels/ops/attention/rope.h"
#include "kernels/ops/dense/dense.h"

namespace lanewise {

struct TransformerShape {
  int64_t width;
  int64_t query_heads;
  int64_t key_heads;   // Divides query_heads.
  int64_t head_width;  // Even.
  int64_t inner_width;
  // How many positions each one attends to, itself included. At most kMaxWindow.
  int64_t positions;
  float epsilon;
  Rope rope;
  bool layer_norms = false;  // Use layer norms in place of RMS norms.
  bool gated = true;         // Use SwiGLU. Otherwise `up` must have its own activation.
};

struct TransformerLayer {
  std::vector<float> attention_norm;
  Dense query_key_value;          // The three weights, one below the other.
  std::vector<float> query_norm;  // [head_width], as is `key_norm`. Empty if the model has none.
  std::vector<float> key_norm;
  Dense output;
  std::vector<float> mlp_norm;
  Dense up;  // If it is gated, the gate's weight comes first.
  Dense down;
  std::vector<float> attention_norm_bias = {};  // For layer norms.
  std::vector<float> mlp_norm_bias = {};
};

// Adds the layers after signal `x`, and then a norm if `final_norm` has weights. Returns the id of
// the result.
absl::StatusOr<int> AddTransformer(graph::Region& region, int x, const TransformerShape& shape,
                                   std::vector<TransformerLayer> layers,
                                   std::vector<float> final_norm);

}  // namespace lanewise
