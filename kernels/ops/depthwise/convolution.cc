#include "kernels/ops/depthwise/convolution.h"

#include <algorithm>
#include <optional>

#include "kernels/base/status_macros.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

struct ConvolutionMethod {
  void (*add_cost)(const Convolution& call, Cost& cost);
  absl::Status (*convolve)(const Convolution& call, const float* weights, ThreadPool& pool);
};

ConvolutionMethod MethodFor(const Convolution& call) {
  const Filter& filter = call.filter;
  // Very short rows leave most lanes empty, so they are transposed unless the channels are few.
  const bool positions_across_lanes =
      !filter.channels_last && filter.width.stride <= 2 &&
      call.out_columns.size() >= std::min<int64_t>(filter.channels, 6);
  if (!positions_across_lanes) return {AddPixelCost, ConvolvePixels};
  if (CanConvolveDirectly(call)) return {AddDirectCost, ConvolveDirectly};
  return {AddPlaneCost, ConvolvePlanes};
}

int64_t WidenedWeightBytes(const Filter& filter) {
  return filter.dtype == DType::kF32 ? 0 : filter.taps() * filter.weights_stride * sizeof(float);
}

}  // namespace

absl::Status Convolution::ForTiles(int64_t tiles, int64_t staged, ThreadPool& pool,
                                   absl::FunctionRef<absl::Status(int64_t, int64_t)> body) const {
  // Another thread is worth it for this many floats, read and written by a filter with few taps.
  constexpr int64_t kFloatsPerRange = int64_t{1} << 15;
  constexpr int64_t kMultiplyAddsPerFloat = 16;
  const int64_t floats =
      CeilDiv(in_floats() + out_floats() * CeilDiv(filter.taps_per_output(), 9), tiles);
  return RunInSlices(
      {tiles, CeilDiv(kFloatsPerRange, floats), (floats + staged) * kMultiplyAddsPerFloat}, pool,
      supervisor, body);
}

void Convolution::FinishStretch(const float* sums, int64_t count, const ValuesOut& to) const {
  if (filter.activation == Activation::kNone && to.data == sums) return;
  values.finish(
      {.sums = sums, .rows = 1, .columns = count, .activation = filter.activation, .out = to});
}

// NOLINTNEXTLINE(readability-non-const-parameter): written through `out`.
void Convolution::Gather(int64_t item, const Range& pixels, int64_t first, int64_t count, float* to,
                         int64_t stride) const {
  const ValuesIn from = Skip(x, item * height * width * channels);
  const ValuesOut out = {DType::kF32, to, stride};
  if (filter.channels_last) {
    values.copy(Skip(from, pixels.begin * x.stride + first), pixels.size(), count, out);
  } else {
    values.transpose(Skip(from, first * x.stride + pixels.begin), count, pixels.size(), out);
  }
}

void AddConvolutionCost(const Convolution& call, Cost& cost) {
  MethodFor(call).add_cost(call, cost);
  cost.scratch_bytes += WidenedWeightBytes(call.filter);
}

absl::Status Convolve(const Convolution& call, ThreadPool& pool) {
  const Filter& filter = call.filter;
  std::optional<Scratch> widened;
  auto* weights = filter.weights.as<float>();
  if (filter.dtype != DType::kF32) {
    LANEWISE_ASSIGN_OR_RETURN(Scratch scratch, Scratch::Borrow(WidenedWeightBytes(filter)));
    weights = reinterpret_cast<float*>(widened.emplace(std::move(scratch)).data());
    call.values.copy({filter.dtype, filter.weights.as<char>(), 0}, 1,
                     filter.taps() * filter.weights_stride, {DType::kF32, weights, 0});
  }
  return MethodFor(call).convolve(call, weights, pool);
}

}  // namespace lanewise
