// A weight matrix, in the layouts of kernel_table.h.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/gemm/kernel_table.h"

namespace lanewise {

// Tensors are f32, f16 or bf16.
struct MatrixWeights {
  TensorView weight;                               // [N, K] or [N, K, 1]
  bool transposed = false;                         // The weight is [K, N] instead.
  std::optional<TensorView> bias = std::nullopt;   // [N]
  std::optional<TensorView> scale = std::nullopt;  // [N], applied after the activation.
};

struct StripShape {
  int64_t strips() const { return CeilDiv(outputs, kStrip); }
  int64_t depth() const { return RoundUp(inputs, kStrip); }

  DType dtype;
  int64_t outputs;
  int64_t inputs;
  int64_t strip_bytes;
};

// Borrows the arrays of a PackedMatrix, or others like them.
struct StripsView : StripShape {
  const char* values;
  const float* bias = nullptr;
  const float* scale = nullptr;  // Null if there is none.
  const float* quanta = nullptr;
};

struct PackedMatrix : StripShape {
  static constexpr int64_t kMaxAxis = int64_t{1} << 24;
  static constexpr int64_t kMaxInt8Inputs = int64_t{1} << 16;  // Keeps the sums within int32.

  // `dtype` is f32, f16, bf16 or int8.
  static absl::StatusOr<PackedMatrix> From(const MatrixWeights& weights, DType dtype,
                                           const GemmKernels& kernels);

  StripsView view() const {
    return {*this, values.as<char>(), bias.data(), scale.empty() ? nullptr : scale.data(),
            quanta.data()};
  }
  // Float weights as they are held, widened: [outputs][inputs].
  absl::StatusOr<AlignedBuffer> Unpack() const;

  AlignedBuffer values;
  // These are padded to whole strips.
  std::vector<float> bias;
  std::vector<float> scale;   // Empty if there is none.
  std::vector<float> quanta;  // For int8: what one unit of each output's weights stands for.
};

}  // namespace lanewise
