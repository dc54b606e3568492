// MatMul and Gemm with constant weights, which are packed at load as a dense layer's.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// MatMul and Gemm with constant weights, which are packed at load as a dense layer. The weights are
// the second input, and any third is a bias. With `by_output` the weights have a row for each
// output, and otherwise a column. These are defined in packed_product.cc.
bool CanPackProduct(const Setup& setup, bool by_output);
absl::StatusOr<Operator> PackedProduct(Setup& setup, bool by_output);

}  // namespace lanewise::graph
