#include "kernels/ops/depthwise/convolution.h"

#include <algorithm>
#include <optional>

#include "kernels/base/status_macros.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

// Very short rows would leave most lanes empty, and are better transposed, unless channels are few.
bool UsesPlanes(const Convolution& call) {
  const Filter& filter = call.filter;
  return !filter.channels_last && filter.width.stride <= 2 &&
         call.out_columns.size() >= std::min<int64_t>(filter.channels, 6);
}

int64_t WidenedWeightBytes(const Filter& filter) {
  return filter.dtype == DType::kF32 ? 0 : filter.taps() * filter.weights_stride * sizeof(float);
}

}  // namespace

absl::Status Convolution::ForTiles(int64_t tiles, int64_t staged, ThreadPool& pool,
                                   absl::FunctionRef<absl::Status(int64_t, int64_t)> body) const {
  constexpr int64_t kFloatsPerRange = int64_t{1} << 15;  // Read and written, with few taps.
  constexpr int64_t kMultiplyAddsPerFloat = 16;
  const int64_t floats =
      CeilDiv(in_floats() + out_floats() * CeilDiv(filter.taps_per_output(), 9), tiles);
  return RunInSlices(
      {tiles, CeilDiv(kFloatsPerRange, floats), (floats + staged) * kMultiplyAddsPerFloat}, pool,
      supervisor, body);
}

Lookahead Convolution::LookaheadFrom(int64_t x_first, int64_t y_first) const {
  // Where x is much the larger, the hardware does better unaided.
  constexpr int64_t kCachedFloats = int64_t{1} << 19;
  if (in_floats() + out_floats() < kCachedFloats || in_floats() > 2 * out_floats()) return {};
  return {static_cast<const char*>(Skip(x, std::min(x_first, in_floats())).data),
          static_cast<const char*>(Skip(y, std::min(y_first, out_floats())).data),
          static_cast<int>((in_floats() * DTypeSize(x.dtype) + out_floats() / 2) / out_floats()),
          static_cast<int>(DTypeSize(y.dtype))};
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
  UsesPlanes(call) ? AddPlaneCost(call, cost) : AddPixelCost(call, cost);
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
  return UsesPlanes(call) ? ConvolvePlanes(call, weights, pool)
                          : ConvolvePixels(call, weights, pool);
}

}  // namespace lanewise
