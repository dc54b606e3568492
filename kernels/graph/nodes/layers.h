// Functions that make the nodes for layers, most of which wrap an op of kernels/ops. Chains,
// predictors and codecs build their regions from these and from epilogue.h. The comments name the
// file that defines each.
#pragma once

#include <memory>
#include <optional>

#include "kernels/graph/node.h"
#include "kernels/graph/nodes/epilogue.h"
#include "kernels/ops/attention/rope.h"
#include "kernels/ops/conv/conv.h"
#include "kernels/ops/dense/dense.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "kernels/ops/elementwise/kernel_table.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/ops/reduce/kernel_table.h"
#include "kernels/ops/sparse/sparse.h"

namespace lanewise::graph {

// layers.cc
NodePtr DenseNode(Dense dense);
NodePtr SparseNode(Sparse sparse);
// The argmax of H heads. Its result has 2H channels: the bits of each head's int32 index, and then
// the heads' scores.
NodePtr HeadsNode(Heads heads);
// With a scalar, or for a square, it has one input. Otherwise it has two.
NodePtr ElementwiseNode(ElementwiseOp op, std::optional<double> scalar);

// conv.cc. `axis` is the layer's own axis, perhaps with different padding.
NodePtr ConvNode(std::shared_ptr<const Conv> conv, const Axis& axis);
// `depthwise` must be 1-D, with channels last.
NodePtr DepthwiseNode(std::shared_ptr<const Depthwise> depthwise);
// Refuses an input so long that a convolution's arithmetic on its rows could overflow.
absl::Status CheckConvLength(int64_t length);

// norm.cc. Normalises each row over its channels: a layer norm if it is centred, and otherwise an
// RMS norm.
NodePtr NormNode(bool centred, float epsilon, Channels weight, Channels bias);

// reduce.cc. Reduces each row over its channels, which leaves one channel.
NodePtr ReduceNode(ReduceOp op);

// matmul.cc. The product of its two inputs, each a matrix of [length, width].
NodePtr MatmulNode(bool transpose_a, bool transpose_b);

// attention.cc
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
