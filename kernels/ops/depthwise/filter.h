// A depthwise filter: its options checked, and its weights and taps laid out for the kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/tensor.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/depthwise/kernel_table.h"
#include "kernels/ops/shared/geometry.h"
#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

// Tensors are f32, f16 or bf16. m is the channel multiplier.
struct DepthwiseWeights {
  // [C*m, 1, K] or [C*m, 1, Kh, Kw]; for a transposed convolution, [C, m, K].
  TensorView weight;
  // The weight is [K, C*m], [Kh, Kw, C*m] or [Kh, Kw, C, m] instead.
  bool taps_first = false;
  std::optional<TensorView> bias = std::nullopt;  // [C*m]
};

struct DepthwiseOptions {
  Isa isa = BestIsa();
  // One for each axis, or one for both. By default 1.
  std::vector<int64_t> stride = {};
  std::vector<int64_t> dilation = {};
  std::vector<int64_t> pads = {};  // All starts, then all ends. By default 0.
  bool channels_last = false;
  Activation activation = Activation::kNone;
  // m. If neither this nor the weight's shape gives it, it is 1.
  std::optional<int64_t> multiplier = std::nullopt;
  bool transposed = false;  // 1-D only. Its pads remove outputs.
  int64_t output_padding = 0;
};

struct Filter {
  static constexpr int64_t kMaxOption = int64_t{1} << 20;  // Taps, reach, stride or padding.
  static constexpr int64_t kMaxChannels = int64_t{1} << 20;

  static absl::StatusOr<Filter> From(const DepthwiseWeights& weights,
                                     const DepthwiseOptions& options);

  int64_t input_channels() const { return channels / multiplier.value_or(1); }
  int64_t taps() const { return height.taps * width.taps; }
  // On average.
  int64_t taps_per_output() const { return CeilDiv(taps(), width.transposed ? width.stride : 1); }
  // The shape of an input or output, in this filter's layout. `rows` is ignored in 1-D.
  Shape ShapeOf(int64_t batch, int64_t features, int64_t rows, int64_t columns) const;

  // The taps of the output at `column`, and the input column that their offsets count from.
  struct Reads {
    const std::vector<TapRun>& runs;
    int64_t input;
  };
  Reads ReadsOf(int64_t column) const {
    if (!width.transposed) return {runs[0], column * width.stride - width.pad_start};
    const int64_t padded = column + width.pad_start;
    return {runs[padded % width.stride], padded / width.stride};
  }

  int dims = 1;
  Axis height;  // Trivial in 1-D.
  Axis width;
  bool channels_last = false;
  Activation activation = Activation::kNone;
  int64_t channels = 0;               // Of the output.
  std::optional<int64_t> multiplier;  // Nothing if neither the options nor the shape gave it.

  DType dtype = DType::kF32;
  AlignedBuffer weights;  // [taps][weights_stride]
  int64_t weights_stride = 0;
  std::vector<float> bias;  // [weights_stride]

  // Outputs `period` apart along the width share their runs, and take one call of the kernel.
  int64_t period = 1;
  int64_t step = 1;
  int slide = 1;
  int run_length = 1;
  // One list; or, if transposed, one for each value of (output + pad_start) % stride.
  std::vector<std::vector<TapRun>> runs;
};

}  // namespace lanewise
