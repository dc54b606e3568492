// The product of two f32 matrices, or of batches of them, with no weights kept between calls.
//
// An output is one chain of fused multiply-adds in k order, as in dense. So it is the same bits on
// every instruction set, in any layout or batch, and with any thread count.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/shared/run_options.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// Leading axes broadcast as in NumPy.
struct MatmulInput {
  TensorView a;  // [..., M, K], or [..., K, M] if it is to be transposed.
  TensorView b;  // [..., K, N], or [..., N, K].
  bool transpose_a = false;
  bool transpose_b = false;
  // The shapes mean the same, but each matrix of a, b and y is stored column by column.
  bool column_major = false;
};

// Gives y, [..., M, N]. INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED, the limit.
absl::StatusOr<Tensor> Matmul(const MatmulInput& input, ThreadPool& pool,
                              const RunOptions& options = {});

// The same in two parts, for a caller that has memory for y. The limits then leave y out.
absl::StatusOr<Shape> MatmulShape(const MatmulInput& input);
absl::Status MatmulInto(const MatmulInput& input, float* y, ThreadPool& pool,
                        const RunOptions& options = {});

// How many multiply-adds would take as long as that call, or 0 if it is malformed.
int64_t MatmulWork(const MatmulInput& input);

}  // namespace lanewise
