// One checked call of a sparse layer.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/limits.h"
#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/ops/sparse/packing.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct SparseProduct {
  const SparseKernels& kernels;
  const GemmKernels& gemm_kernels;
  const PackedSparse& packed;
  OutputRule rule;  // Its sum_factor does not yet allow for x_offset.
  bool transposed;  // If set, x is [K, N], and `addends` and y are [M, N].
  int64_t rows;     // N
  const uint8_t* x;
  const char* addends;  // The int32 values to add to the sums, or null.
  char* y;
  Supervisor* supervisor;
};

int64_t SparseScratchBytes(const SparseProduct& product);
// Returns INVALID_ARGUMENT if an addend takes a total outside int32.
absl::Status RunSparseProduct(const SparseProduct& product, ThreadPool& pool);

}  // namespace lanewise
