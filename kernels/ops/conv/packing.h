// A convolution's weights, transformed and packed as f32 strips of kernels/ops/gemm.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/conv/tiling.h"

namespace lanewise {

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

}  // namespace lanewise
