// One checked call of a depthwise convolution, and the three ways to compute it.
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
  int64_t channels;  // These three are x's.
  int64_t height;
  int64_t width;
  StreamPosition position;  // Where x begins in its stream.
  int64_t out_height;
  Range out_columns;  // Counted from the start of the stream.
  // The stride of each is that between pixels or, with channels first, between channels.
  ValuesIn x;
  ValuesOut y;
  Supervisor* supervisor;

  int64_t out_floats() const { return batch * out_height * out_columns.size() * filter.channels; }

  int64_t in_floats() const { return batch * height * width * channels; }

  // Shares `tiles` equal parts of the call between threads, and runs `body` on ranges of them. Each
  // tile also fills `staged` floats of scratch, which counts towards its cost.
  absl::Status ForTiles(int64_t tiles, int64_t staged, ThreadPool& pool,
                        absl::FunctionRef<absl::Status(int64_t, int64_t)> body) const;

  // Applies the activation to `count` adjacent sums and writes them to `to`, which may be `sums`.
  void FinishStretch(const float* sums, int64_t count, const ValuesOut& to) const;

  // Copies `pixels` of item `item` of x, for `count` channels from `first`, as f32 channels-last.
  void Gather(int64_t item, const Range& pixels, int64_t first, int64_t count, float* to,
              int64_t stride) const;
};

void AddConvolutionCost(const Convolution& call, Cost& cost);
absl::Status Convolve(const Convolution& call, ThreadPool& pool);

// The three ways are in pixels.cc, direct.cc and planes.cc. They take the filter's weights as f32.
void AddPixelCost(const Convolution& call, Cost& cost);
absl::Status ConvolvePixels(const Convolution& call, const float* weights, ThreadPool& pool);
bool CanConvolveDirectly(const Convolution& call);
void AddDirectCost(const Convolution& call, Cost& cost);
absl::Status ConvolveDirectly(const Convolution& call, const float* weights, ThreadPool& pool);
void AddPlaneCost(const Convolution& call, Cost& cost);
absl::Status ConvolvePlanes(const Convolution& call, const float* weights, ThreadPool& pool);

}  // namespace lanewise
