// Builds a causal transformer out of nodes: pre-norm layers with grouped-query attention.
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
  int64_t positions;  // That one attends to, itself included. At most kMaxWindow.
  float epsilon;
  Rope rope;
  bool layer_norms = false;  // In place of RMS norms.
  bool gated = true;         // SwiGLU. Otherwise `up` brings its own activation.
};

struct TransformerLayer {
  std::vector<float> attention_norm;
  Dense query_key_value;          // The three weights, one below the other.
  std::vector<float> query_norm;  // [head_width]. These two are empty if there are none.
  std::vector<float> key_norm;
  Dense output;
  std::vector<float> mlp_norm;
  Dense up;  // If it is gated, the gate's weight comes first.
  Dense down;
  std::vector<float> attention_norm_bias = {};  // For layer norms.
  std::vector<float> mlp_norm_bias = {};
};

// Adds the layers after signal `x`, and then a norm if `final_norm` has weights. Gives the result.
absl::StatusOr<int> AddTransformer(graph::Region& region, int x, const TransformerShape& shape,
                                   std::vector<TransformerLayer> layers,
                                   std::vector<float> final_norm);

}  // namespace lanewise
