// Nodes that stand on the ops of kernels/ops. Each is defined in the file that its comment names.
#pragma once

#include <memory>
#include <optional>

#include "kernels/graph/node.h"
#include "kernels/graph/nodes/epilogue.h"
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
// For H heads it gives 2H channels: the bits of each head's int32 index, and then their scores.
NodePtr HeadsNode(Heads heads);
// With a scalar, or for a square, it has one input. Otherwise it has two.
NodePtr ElementwiseNode(ElementwiseOp op, std::optional<double> scalar);

// conv.cc. `axis` is the layer's own, or that with other padding.
NodePtr ConvNode(std::shared_ptr<const Conv> conv, const Axis& axis);
// It is 1-D, with channels last.
NodePtr DepthwiseNode(std::shared_ptr<const Depthwise> depthwise);

// norm.cc. Over the channels: a layer norm if it is centred, and otherwise an RMS norm.
NodePtr NormNode(bool centred, float epsilon, Channels weight, Channels bias);

// reduce.cc. Over the channels, which leaves one.
NodePtr ReduceNode(ReduceOp op);

// matmul.cc. The product of its two inputs, each a matrix of [length, width].
NodePtr MatmulNode(bool transpose_a, bool transpose_b);

}  // namespace lanewise::graph
