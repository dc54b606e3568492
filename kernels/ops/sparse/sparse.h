// Sparse int8 weights times dense uint8 activations.
//
// The sums are exact for every input, and y is the same bits on every instruction set, with either
// kernel, in any batch and with any thread count. OutputRule gives the arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/sparse/packing.h"
#include "kernels/ops/sparse/quantization.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct SparseOptions {
  Isa isa = BestIsa();
  bool transposed = false;  // As in FBGEMM, x is [K, N] and y is [M, N].
  bool relu = false;
  Quantization quantization = {};  // The default, for calls that give none of their own.
  // By default, whichever is faster at the weights' density.
  std::optional<SparseKernel> kernel = std::nullopt;
};

struct SparseInput {
  TensorView x;  // [..., K]: uint8, or f32, f16 or bf16 to be quantised.
  std::optional<TensorView> sums = std::nullopt;  // int32, in the shape of y: raw sums to add.
  Quantization quantization = {};
  // int32, f32 or uint8. By default uint8 with a y_scale, f32 with only an x_scale, or else int32.
  std::optional<DType> output_dtype = std::nullopt;
};

// Immutable, so thread-safe.
class Sparse {
 public:
  static absl::StatusOr<Sparse> Pack(const SparseWeights& weights,
                                     const SparseOptions& options = {});

  // Gives y, [..., M]. INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED, the limit.
  absl::StatusOr<Tensor> Apply(const SparseInput& input, ThreadPool& pool,
                               const Limits& limits = {}) const;

  // Multiplies rows of f32 into the caller's f32 memory, using the options' scales. The caller must
  // have checked their cost, and x must not be transposed.
  absl::Status ApplyTo(const float* x, int64_t rows, float* y, ThreadPool& pool) const;
  Cost CostOf(int64_t rows) const;

  const SparseOptions& options() const { return options_; }
  const PackedSparse& packed() const { return packed_; }

 private:
  Sparse(const SparseOptions& options, PackedSparse packed)
      : options_(options), packed_(std::move(packed)) {}

  SparseOptions options_;
  PackedSparse packed_;
};

}  // namespace lanewise
