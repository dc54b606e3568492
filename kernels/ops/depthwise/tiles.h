// One checked call of a depthwise convolution, computed in tiles.
//
// A tile is a run of outputs (steps in 1-D, whole rows in 2-D) for a block of channels. f32 tensors
// with their channels last are read and written in place. Any other passes through small f32
// channels-last buffers, so that one kernel serves every layout and precision.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/limits.h"
#include "kernels/ops/depthwise/filter.h"
#include "kernels/ops/depthwise/state.h"
#include "kernels/ops/values/kernel_table.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct Convolution {
  const DepthwiseKernels& kernels;
  const ValueKernels& values;
  const Filter& filter;
  int64_t batch;
  int64_t channels;  // Of x.
  int64_t height;
  int64_t width;
  StreamPosition position;  // Where x begins.
  int64_t out_height;
  Range out_columns;  // Counted from the start of the stream.
  ValuesIn x;         // Their strides are those between pixels, or with channels first, channels.
  ValuesOut y;

  int64_t out_floats() const { return batch * out_height * out_columns.size() * filter.channels; }

  // Copies `pixels` of item `item` of x, for `count` channels from `first`, as f32 channels-last.
  void Gather(int64_t item, const Range& pixels, int64_t first, int64_t count, float* to,
              int64_t stride) const;
};

void AddTilingCost(const Convolution& convolution, Cost& cost);
absl::Status Convolve(const Convolution& convolution, ThreadPool& pool);

}  // namespace lanewise
