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
  // These two have one entry for each axis, or one for both. By default they are 1.
  std::vector<int64_t> stride = {};
  std::vector<int64_t> dilation = {};
  std::vector<int64_t> pads = {};  // All starts, then all ends. By default 0.
  bool channels_last = false;
  Activation activation = Activation::kNone;
  // This is m. If neither this nor the weight's shape gives it, it is 1.
  std::optional<int64_t> multiplier = std::nullopt;
  bool transposed = false;  // 1-D only. Its pads remove outputs.
  int64_t output_padding = 0;
};

struct Filter {
  static constexpr int64_t kMaxOption = int64_t{1} << 20;  // For taps, reach, stride and pads.
  static constexpr int64_t kMaxChannels = int64_t{1} << 20;

  static absl::StatusOr<Filter> From(const DepthwiseWeights& weights,
                                     const DepthwiseOptions& options);

  int64_t input_channels() const { return channels / multiplier.value_or(1); }
  int64_t taps() const { return height.taps * width.taps; }
  // Whether it is 3 x 3 with no dilation, a stride of 1 or of 2 on both axes, and at most one row
  // or column of padding on each side.
  bool IsPlainThreeByThree() const {
    const auto plain = [&](const Axis& axis) {
      return axis.taps == 3 && axis.dilation == 1 && axis.stride == width.stride &&
             axis.pad_start <= 1 && axis.pad_end <= 1;
    };
    return width.stride <= 2 && plain(height) && plain(width);
  }
  // For a transposed filter this is an average.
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
  Axis height;  // In 1-D it has one tap and no padding.
  Axis width;
  bool channels_last = false;
  Activation activation = Activation::kNone;
  int64_t channels = 0;               // The output's channels.
  std::optional<int64_t> multiplier;  // Empty if neither the options nor the shape gave it.

  DType dtype = DType::kF32;
  AlignedBuffer weights;  // [taps][weights_stride]
  int64_t weights_stride = 0;
  std::vector<float> bias;  // [weights_stride]

  // Outputs `period` apart along the width share their runs, and take one call of the kernel.
  int64_t period = 1;
  // These three are as in PixelArgs.
  int64_t spacing = 1;
  int slide = 1;
  int run_length = 1;
  // There is one list, or if transposed, one for each value of (output + pad_start) % stride.
  std::vector<std::vector<TapRun>> runs;
};

}  // namespace lanewise
