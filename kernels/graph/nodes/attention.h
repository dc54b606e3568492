// Causal attention over a sliding window, with rotary position embeddings and a KV cache.
#pragma once

#include "kernels/graph/node.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/ops/attention/rope.h"

namespace lanewise::graph {

struct AttentionShape {
  int64_t query_heads;
  int64_t key_heads;   // Divides query_heads.
  int64_t head_width;  // Even.
  int64_t window;      // How many rows a row attends to, itself included. At most kMaxWindow.
};

// Computes the cosines and sines of each row's position (RopeTurns). It uses only the length of its
// input, not the values.
NodePtr RopeNode(const Rope& rope, int64_t head_width);

// Causal attention over a sliding window, with rotary position embeddings and a KV cache. Its first
// input has each row's queries, keys and values side by side, and its second is a RopeNode's
// result. Each head's queries and keys first go through an RMS norm, if its weights are given. The
// batch must be one.
NodePtr AttentionNode(const AttentionShape& shape, float epsilon, Channels query_norm,
                      Channels key_norm);

}  // namespace lanewise::graph
