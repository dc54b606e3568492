// One checked call of a depthwise convolution, and the two ways to compute it.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/limits.h"
#include "kernels/ops/depthwise/filter.h"
#include "kernels/ops/depthwise/state.h"
#include "kernels/ops/values/kernel_table.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// A tile's input and output together fit the L1 cache.
inline constexpr int64_t kTileFloats = 4096;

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
  Supervisor* supervisor;

  int64_t out_floats() const { return batch * out_height * out_columns.size() * filter.channels; }

  int64_t in_floats() const { return batch * height * width * channels; }

  // Runs `body` on ranges of `tiles` equal parts, each of which also fills `staged` floats.
  absl::Status ForTiles(int64_t tiles, int64_t staged, ThreadPool& pool,
                        absl::FunctionRef<absl::Status(int64_t, int64_t)> body) const;

  // For a kernel that goes on to read x and write y from these elements.
  Lookahead LookaheadFrom(int64_t x_first, int64_t y_first) const;

  // Copies `pixels` of item `item` of x, for `count` channels from `first`, as f32 channels-last.
  void Gather(int64_t item, const Range& pixels, int64_t first, int64_t count, float* to,
              int64_t stride) const;
};

void AddConvolutionCost(const Convolution& call, Cost& cost);
absl::Status Convolve(const Convolution& call, ThreadPool& pool);

// These take the filter's weights as f32.
void AddPixelCost(const Convolution& call, Cost& cost);
absl::Status ConvolvePixels(const Convolution& call, const float* weights, ThreadPool& pool);
void AddPlaneCost(const Convolution& call, Cost& cost);
absl::Status ConvolvePlanes(const Convolution& call, const float* weights, ThreadPool& pool);

}  // namespace lanewise
