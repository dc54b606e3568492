// The pixel kernel: channels across the lanes.
#pragma once

#include "kernels/ops/depthwise/body/lookahead.h"

namespace lanewise::simd {
namespace {

// Calls body(channel) for each vector of channels, each of which gives kVectors vectors of y.
template <int kVectors, typename Body>
LANEWISE_INLINE void AcrossChannels(const ConvolveArgs& args, const Body& body) {
  const int64_t channels = args.channels;
  Lookahead ahead = *args.ahead;
  for (int64_t next = -(args.skew % kLanes); next < channels; next += kLanes) {
    // Vectors that would overhang either end step inwards, and write some outputs again.
    body(next < 0 ? 0 : Least(next, channels - kLanes));
    if (next >= 0) Request<kVectors>(ahead);
  }
  *args.ahead = ahead;
}

template <int kLength, int kSlide, int kOutputs>
LANEWISE_HOT_LOOP void ConvolveTile(const ConvolveArgs& args, int64_t first) {
  const int64_t step = args.step;
  const int64_t weights_stride = args.weights_stride;
  const int64_t out_stride = args.out_stride;
  const float* const* const pixels = args.pixels + first * kSlide * step;
  float* const out = args.out + first * out_stride;
  AcrossChannels<kOutputs>(args, [&](int64_t c) {
    const F32 bias = Load(args.bias + c);
    F32 sums[kOutputs];
    Unroll<kOutputs>([&](auto i) { sums[i] = bias; });
    for (const TapRun* run = args.runs; run != args.runs + args.run_count; ++run) {
      F32 w[kLength];
      const float* weights = args.weights + run->weight * weights_stride + c;
      Unroll<kLength>([&](auto k) { w[k] = LoadedOnce(Load(weights + k * weights_stride)); });
      const float* const* pixel = pixels + run->row * args.pitch + run->column;
      Unroll<(kOutputs - 1) * kSlide + kLength>([&](auto j) {
        if constexpr (j > 0) pixel = Opaque(pixel + step);
        const F32 x = LoadedOnce(Load(*pixel + c));
        Unroll<kOutputs>([&](auto i) {
          constexpr int k = decltype(j)::value - decltype(i)::value * kSlide;
          if constexpr (k >= 0 && k < kLength) sums[i] = MulAdd(x, w[k], sums[i]);
        });
      });
    }
    Unroll<kOutputs>([&](auto i) { Store(sums[i], out + i * out_stride + c); });
  });
}

// Two rows of outputs share two of their three rows of input.
template <int kOutputs>
LANEWISE_HOT_LOOP void ConvolveTwoRows(const ConvolveArgs& args, int64_t first) {
  const int64_t weights_stride = args.weights_stride;
  const int64_t out_stride = args.out_stride;
  AcrossChannels<2 * kOutputs>(args, [&](int64_t c) {
    const F32 bias = Load(args.bias + c);
    F32 sums[2][kOutputs];
    Unroll<2 * kOutputs>([&](auto i) { sums[i / kOutputs][i % kOutputs] = bias; });
    F32 w[9];
    Unroll<4>([&](auto row) {
      if constexpr (row < 3) {
        const float* const weights = Opaque(args.weights + 3 * row * weights_stride + c);
        Unroll<3>([&](auto k) { w[3 * row + k] = LoadedOnce(Load(weights + k * weights_stride)); });
      }
      const float* const* const pixels = Opaque(args.pixels + row * args.pitch + first);
      Unroll<kOutputs + 2>([&](auto j) {
        const F32 x = LoadedOnce(Load(pixels[j] + c));
        Unroll<6>([&](auto use) {
          constexpr int kBelow = decltype(use)::value / 3;
          constexpr int k = decltype(use)::value % 3;
          constexpr int kTapRow = decltype(row)::value - kBelow;
          constexpr int i = decltype(j)::value - k;
          if constexpr (kTapRow >= 0 && kTapRow < 3 && i >= 0 && i < kOutputs) {
            sums[kBelow][i] = MulAdd(x, w[3 * kTapRow + k], sums[kBelow][i]);
          }
        });
      });
    });
    Unroll<2>([&](auto below) {
      float* const out = args.out + below * args.next_row + first * out_stride + c;
      Unroll<kOutputs>([&](auto i) { Store(sums[below][i], out + i * out_stride); });
    });
  });
}

template <int kLength, int kSlide, int kOutputs = 8>
void ConvolveFrom(const ConvolveArgs& args, int64_t first) {
  for (; first + kOutputs <= args.outputs; first += kOutputs)
    ConvolveTile<kLength, kSlide, kOutputs>(args, first);
  if constexpr (kOutputs > 1) {
    // A nearly whole tile is cheaper stepping back than as several small ones.
    if (first > 0 && args.outputs >= kOutputs && args.outputs - first > kOutputs / 2) {
      return ConvolveTile<kLength, kSlide, kOutputs>(args, args.outputs - kOutputs);
    }
    ConvolveFrom<kLength, kSlide, kOutputs / 2>(args, first);
  }
}

inline void ConvolvePixels(const ConvolveArgs& args) {
  if (args.next_row != 0) {
    constexpr int kOutputs = kRegisters > 16 ? kLeastPairedOutputs : 4;
    for (int64_t first = 0; first < args.outputs; first += kOutputs) {
      ConvolveTwoRows<kOutputs>(args, Least(first, args.outputs - kOutputs));
    }
    return;
  }
  WithConstant<7>(args.run_length, [&](auto length) {
    WithConstant<2>(args.slide, [&](auto slide) {
      constexpr int kLength = decltype(length)::value;
      constexpr int kSlide = decltype(slide)::value;
      if constexpr (SharesLoads(kLength, kSlide)) ConvolveFrom<kLength, kSlide>(args, 0);
    });
  });
}

}  // namespace
}  // namespace lanewise::simd
