// A dense layer: y = activation(x W^T + bias) * scale + residual, with sums in f32.
//
// A row's result is the same bits on every instruction set, in any batch and with any thread count.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/device/device.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/gemm/packing.h"
#include "kernels/ops/values/kernel_table.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

using DenseWeights = MatrixWeights;

struct DenseOptions {
  Isa isa = BestIsa();
  Activation activation = Activation::kNone;
  // How the weights are held: f32, f16, bf16 or int8. By default, as they come. With int8 they are
  // quantised for each output, and x for each row but for its outliers.
  std::optional<DType> precision = std::nullopt;
  Device* device = nullptr;  // If given, it holds float weights, as f32, and multiplies them.
};

// Tensors are f32, f16 or bf16.
struct DenseInput {
  TensorView x;                                       // [..., K]
  std::optional<TensorView> residual = std::nullopt;  // [..., N]
  std::optional<DType> output_dtype = std::nullopt;   // By default, that of x.
};

// Rows lie one after another, so the strides are inputs() and outputs().
struct DenseRows {
  int64_t count;
  ValuesIn x;
  ValuesIn residual;  // Its data may be null.
  ValuesOut y;
};

// Immutable once it is shared, so thread-safe.
class Dense {
 public:
  static absl::StatusOr<Dense> Pack(const DenseWeights& weights, const DenseOptions& options = {});

  // Gives y, [..., N]. INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED, the limit.
  absl::StatusOr<Tensor> Apply(const DenseInput& input, ThreadPool& pool,
                               const Limits& limits = {}) const;

  // The same into the caller's memory, for a caller that has checked its arguments and their cost.
  // y may be the residual, but not x.
  absl::Status ApplyTo(const DenseRows& rows, ThreadPool& pool, Supervisor* supervisor) const;
  // The cost of a call with that many rows, if y is f32.
  Cost CostOf(int64_t rows) const;

  // These fuse an operation that follows the layer into it, and must be called before it is shared.
  // The order is activation, scale, residual. They return false, and change nothing, if the layer
  // already has a later operation. `scale` has outputs() values.
  bool AbsorbActivation(Activation activation);
  bool AbsorbScale(absl::Span<const float> scale);

  int64_t inputs() const { return packed_.inputs; }
  int64_t outputs() const { return packed_.outputs; }
  Activation activation() const { return options_.activation; }
  DType precision() const { return packed_.dtype; }
  bool on_device() const { return kept_.has_value(); }
  int64_t bytes() const;

 private:
  Dense(const DenseOptions& options, PackedMatrix packed)
      : options_(options), packed_(std::move(packed)) {}

  DenseOptions options_;
  PackedMatrix packed_;
  std::optional<DeviceWeights> kept_;  // In place of packed_.values.
};

}  // namespace lanewise
