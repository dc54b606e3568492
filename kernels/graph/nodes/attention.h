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
  int64_t window;      // The rows that a row sees, itself included. At most kMaxWindow.
};

// For each row of its input, whose values it does not read: the turns of that row's position.
NodePtr RopeNode(const Rope& rope, int64_t head_width);

// Its first input has each row's queries, keys and values side by side, and its second is a
// RopeNode's. A head's queries and keys first get an RMS norm, if that has weights. It takes a
// batch of one.
NodePtr AttentionNode(const AttentionShape& shape, float epsilon, Channels query_norm,
                      Channels key_norm);

}  // namespace lanewise::graph
