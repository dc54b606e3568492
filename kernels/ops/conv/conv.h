// Full, grouped and transposed 1-D convolution in f32, on rows of channels.
//
// Most layers use a Winograd or FFT scheme, which needs a half to a fifth of the multiplies. A
// result is the same bits on every instruction set, however a signal is cut, and with any thread
// count. A row's rounding depends on its whole tile, and a NaN or an infinity spreads to the tile.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/conv/packing.h"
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
  static constexpr int64_t kMaxOption = int64_t{1} << 20;  // Any of them, the reach, or channels.

  Isa isa = BestIsa();
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t groups = 1;
  bool transposed = false;  // Its pads remove outputs.
  int64_t output_padding = 0;
  std::optional<ConvScheme> scheme = std::nullopt;  // By default, chosen from the layer's shape.
  // For a causal layer whose input comes in frames of this many rows. No tile then crosses the end
  // of a frame, so all of a frame's outputs can be given as soon as it has come.
  int64_t frame_rows = 0;
};

// Steps that are done while a tile's values are at hand, in this order. Each is rounded as it would
// be alone. The last two, and a second residual, go only with no activation, gate or scale.
struct ConvFusion {
  const float* norm = nullptr;             // On x, as StandardizeArgs has it.
  float slope = 1;                         // Of a leaky ReLU on x: above 0, and at most 1.
  Activation before = Activation::kNone;   // On x, in place of that.
  const float* snake_frequency = nullptr;  // Or a Snake on x, with these two for each channel.
  const float* snake_gain = nullptr;
  Activation activation = Activation::kNone;
  // If given, y has half the channels: activation(first half) * gate(second half).
  std::optional<Activation> gate = std::nullopt;
  const float* scale = nullptr;  // For each channel of y. It does not go with a gate.
  float divisor = 1;             // After a signal's residuals.
  float factor = 1;

  // The steps that work on a copy of a block's rows of x.
  bool activates() const {
    return norm != nullptr || before != Activation::kNone || snake_gain != nullptr;
  }
  // The steps that need a second look at the rows, after a block of tiles has written them.
  bool revisits() const { return activation != Activation::kNone || gate || scale != nullptr; }
};

// A part of one signal. Rows are counted from its start, and those outside `inputs` are zeros.
struct ConvRows {
  Axis axis;  // The layer's own, or that with other padding.
  Range inputs;
  Range outputs;
  const float* x = nullptr;
  float* y = nullptr;
  const float* residuals[2] = {};  // Rows like those of y.
};

// Immutable, so thread-safe.
class Conv {
 public:
  // INVALID_ARGUMENT names the option or tensor at fault.
  static absl::StatusOr<Conv> Pack(const ConvWeights& weights, const ConvOptions& options = {});
  // The part of that which checks the options and the weight's shape.
  static absl::StatusOr<ConvShape> ShapeOf(const TensorView& weight, const ConvOptions& options);

  // For whole signals: from x, f32 [B, L, inputs], to y, f32 [B, L', outputs].
  absl::StatusOr<Tensor> Apply(const TensorView& x, ThreadPool& pool,
                               const Limits& limits = {}) const;

  // Into the caller's memory, for a caller that has checked its arguments and their cost. The
  // signals share each reading of the weights.
  absl::Status ApplyTo(absl::Span<const ConvRows> signals, const ConvFusion& fusion,
                       ThreadPool& pool, Supervisor* supervisor) const;
  // It counts the multiplies that the scheme really does.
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
