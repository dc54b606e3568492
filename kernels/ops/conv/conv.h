// Full, grouped and transposed 1-D convolution in f32, on rows of channels.
//
// Most layers use a Winograd or FFT scheme, which needs a half to a fifth of the multiplies. A
// result is the same bits on every instruction set, however a signal is cut, and with any thread
// count. A row's rounding depends on its whole tile, and a NaN or an infinity spreads to the tile.
//
// Read kernel_table.h next for the method, then tiling.h, blocking.h and product.cc.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/conv/tiling.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// Tensors are f32, f16 or bf16, laid out as in PyTorch and ONNX.
struct ConvWeights {
  TensorView
      weight;  // [outputs, inputs / groups, K]; if transposed, [inputs, outputs / groups, K].
  std::optional<TensorView> bias = std::nullopt;  // [outputs]
};

struct ConvOptions {
  // The upper bound on each option below, on the channels, and on the distance from the first tap
  // to the last.
  static constexpr int64_t kMaxOption = int64_t{1} << 20;

  Isa isa = BestIsa();
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t groups = 1;
  bool transposed = false;  // A transposed layer's pads remove outputs instead.
  int64_t output_padding = 0;
  std::optional<ConvScheme> scheme = std::nullopt;  // By default, chosen from the layer's shape.
  // For a causal layer whose input comes in frames of this many rows. No tile then crosses the end
  // of a frame, so all of a frame's outputs can be given as soon as it has come.
  int64_t frame_rows = 0;
};

// Elementwise operations that a convolution does while a tile's values are in the cache, in the
// order listed. Each is rounded as it would be alone. `divisor`, `factor` and a second residual
// cannot be combined with `activation`, `gate` or `scale`.
struct ConvFusion {
  const float* norm = nullptr;            // Applied to x; see StandardizeArgs::norm.
  float slope = 1;                        // Of a leaky ReLU on x. Above 0, and at most 1.
  Activation before = Activation::kNone;  // An activation on x, in place of the leaky ReLU.
  // Or a Snake on x, with a frequency and a gain per channel.
  const float* snake_frequency = nullptr;
  const float* snake_gain = nullptr;
  Activation activation = Activation::kNone;
  // If given, y has half the channels: activation(first half) * gate(second half).
  std::optional<Activation> gate = std::nullopt;
  const float* scale = nullptr;  // A factor for each channel of y. Not allowed with a gate.
  float divisor = 1;             // This and `factor` apply after the residuals are added.
  float factor = 1;

  // Whether a block's rows of x must be copied through a norm or an activation before they are
  // transformed. A leaky ReLU is part of the transform, and needs no copy.
  bool has_prologue() const {
    return norm != nullptr || before != Activation::kNone || snake_gain != nullptr;
  }
  // Whether a block's rows of y must be gone over again after its tiles have written them.
  // Residuals, `divisor` and `factor` alone are part of the output transform.
  bool has_epilogue() const { return activation != Activation::kNone || gate || scale != nullptr; }
};

// The rows of one signal that a call reads and writes. They are counted from the start of the
// signal, and rows of x outside `inputs` are taken as zeros.
struct ConvRows {
  Axis axis;  // The layer's axis, perhaps with different padding.
  Range inputs;
  Range outputs;
  const float* x = nullptr;
  float* y = nullptr;
  const float* residuals[2] = {};  // Added to y, and laid out as y is. Null if absent.
};

// A convolution's weights, transformed and packed as f32 strips of kernels/ops/gemm.
struct PackedConv {
  // `weight` has passed Conv's checks, and `bias` has a value for each channel of y.
  static absl::StatusOr<PackedConv> From(const TensorView& weight, const std::vector<float>& bias,
                                         const ConvShape& shape, const ConvTiling& tiling,
                                         const ConvKernels& kernels);

  int64_t strips;  // In each part.
  int64_t strip_floats;
  AlignedBuffer weights;  // [parts][strips], each of them [matrices][depth][16].
  AlignedBuffer bias;     // [parts][strips][16]
};

// Immutable, so thread-safe.
class Conv {
 public:
  // INVALID_ARGUMENT names the option or tensor at fault.
  static absl::StatusOr<Conv> Pack(const ConvWeights& weights, const ConvOptions& options = {});
  // Checks the options and the weight's shape as Pack does, without packing anything.
  static absl::StatusOr<ConvShape> ShapeOf(const TensorView& weight, const ConvOptions& options);

  // Convolves whole signals: from x, f32 [B, L, inputs], to y, f32 [B, L', outputs].
  absl::StatusOr<Tensor> Apply(const TensorView& x, ThreadPool& pool,
                               const Limits& limits = {}) const;

  // Convolves into the caller's memory. The caller must have checked the arguments and their cost.
  // The signals are computed together, so that the weights are read once for them all.
  absl::Status ApplyTo(absl::Span<const ConvRows> signals, const ConvFusion& fusion,
                       ThreadPool& pool, Supervisor* supervisor) const;
  // The cost of ApplyTo for one signal. It counts the multiplies that the scheme really does.
  Cost CostOf(const ConvRows& rows, const ConvFusion& fusion) const;

  const ConvShape& shape() const { return shape_; }
  const ConvTiling& tiling() const { return tiling_; }
  const PackedConv& packed() const { return packed_; }
  Isa isa() const { return isa_; }
  int64_t bytes() const { return packed_.weights.size() + packed_.bias.size(); }

 private:
  Conv(Isa isa, const ConvShape& shape, const ConvTiling& tiling, PackedConv packed)
      : isa_(isa), shape_(shape), tiling_(tiling), packed_(std::move(packed)) {}

  Isa isa_;
  ConvShape shape_;
  ConvTiling tiling_;
  PackedConv packed_;
};

}  // namespace lanewise
