// The pixel kernel, which has channels across the lanes.
#pragma once

#include "kernels/ops/depthwise/body/strips.h"

namespace lanewise::simd {
namespace {

// A tile is a few outputs by this many vectors of channels. Pixels of 512 or 1,024 channels all
// compete for the same sets of the L1 cache, so a tile that used half of a line would lose the
// other half before the next tile came to it.
inline constexpr int kTileVectors = kLanes < kLineChannels ? 2 : 1;
inline constexpr int kTileOutputs = kRegisters > 16 ? 8 : 4;

// Calls body(channel) for the first channel of each kWidth. Those that would overhang either end
// move inwards, and so write some outputs again.
template <int kWidth, typename Args, typename Body>
LANEWISE_INLINE void AcrossChannels(const Args& args, const Body& body) {
  const int64_t last = args.channels - kWidth;
  int64_t next = kWidth - args.skew % kWidth;
  for (int64_t channel = 0;; channel = Least(next, last), next += kWidth) {
    body(channel);
    if (channel == last) return;
  }
}

// Adds one run of taps to a tile. Each pixel is loaded once for all the outputs that use it.
template <int kLength, int kSlide, int kOutputs>
LANEWISE_INLINE void AddRun(const PixelArgs& args, const float* const* pixel, int64_t channel,
                            const float* weights, F32 (&sums)[kOutputs][kTileVectors]) {
  // These taps' weights have registers. The others are loaded each time that they are used.
  constexpr int kHeld = Least(kLength, kRegisters / kTileVectors - kOutputs - 1);
  F32 held[kHeld][kTileVectors];
  Unroll<kHeld>([&](auto k) {
    Unroll<kTileVectors>([&](auto v) {
      held[k][v] = LoadedOnce(Load(weights + k * args.weights_stride + v * kLanes));
    });
  });
  Unroll<(kOutputs - 1) * kSlide + kLength>([&](auto j) {
    if constexpr (j > 0) pixel = Opaque(pixel + args.spacing);
    if constexpr (kHeld < kLength) weights = Opaque(weights);
    const float* const from = *pixel + channel;
    Unroll<kTileVectors>([&](auto v) {
      const F32 x = LoadedOnce(Load(from + v * kLanes));
      Unroll<kOutputs>([&](auto i) {
        constexpr int k = decltype(j)::value - decltype(i)::value * kSlide;
        if constexpr (k >= 0 && k < kHeld) {
          Accumulate(x, held[k][v], sums[i][v]);
        } else if constexpr (k >= 0 && k < kLength) {
          Accumulate(x, Load(weights + k * args.weights_stride + v * kLanes), sums[i][v]);
        }
      });
    });
  });
}

// Computes the outputs from `first` to `end`, which is a whole number of tiles.
template <int kLength, int kSlide, int kOutputs>
LANEWISE_HOT_LOOP void ConvolveTiles(const PixelArgs& given, int64_t first, int64_t end) {
  const PixelArgs args = given;  // Stores could alias the original.
  for (; first < end; first += kOutputs) {
    const float* const* const pixels = args.pixels + first * kSlide * args.spacing;
    AcrossChannels<kTileVectors * kLanes>(args, [&](int64_t c) {
      F32 sums[kOutputs][kTileVectors];
      Unroll<kOutputs>([&](auto i) {
        const float* const bias = args.bias + c;
        Unroll<kTileVectors>([&](auto v) { sums[i][v] = Load(bias + v * kLanes); });
      });
      for (const TapRun* run = args.runs; run != args.runs + args.run_count; ++run) {
        AddRun<kLength, kSlide>(args, pixels + run->row * args.pitch + run->column, c,
                                args.weights + run->weight * args.weights_stride + c, sums);
      }
      float* out = args.out + first * args.out_stride + c;
      Unroll<kOutputs>([&](auto i) {
        PrefetchToL1(out, args.prefetch_bytes);
        Unroll<kTileVectors>([&](auto v) { Store(sums[i][v], out + v * kLanes); });
        out += args.out_stride;
      });
    });
  }
}

// Computes kSweepOutputs outputs of a filter that is one run of taps, for kVectors of channels.
// Each is written as soon as it is complete, so only kLength of them need registers at a time.
//   read(j, x) loads pixel j, and write(i, sums) stores output i.
template <int kLength, int kVectors, typename Read, typename Write>
LANEWISE_INLINE void Sweep(const PixelArgs& args, int64_t channel, const Read& read,
                           const Write& write) {
  F32 weights[kLength][kVectors];
  const float* from = args.weights + channel;
  Unroll<kLength>([&](auto k) {
    Unroll<kVectors>([&](auto v) { weights[k][v] = Load(from + v * kLanes); });
    from = Opaque(from + args.weights_stride);
  });
  const float* bias = args.bias + channel;
  F32 sums[kSweepOutputs][kVectors];
  Unroll<kSweepOutputs + kLength - 1>([&](auto j) {
    F32 x[kVectors];
    read(j, x);
    if constexpr (j < kSweepOutputs) {
      bias = Opaque(bias);  // A load costs the vector units less than a copy does.
      Unroll<kVectors>([&](auto v) { sums[j][v] = Load(bias + v * kLanes); });
    }
    Unroll<kLength>([&](auto oldest) {
      constexpr int k = kLength - 1 - decltype(oldest)::value;
      constexpr int i = decltype(j)::value - k;
      if constexpr (i >= 0 && i < kSweepOutputs)
        Unroll<kVectors>([&](auto v) { Accumulate(x[v], weights[k][v], sums[i][v]); });
    });
    if constexpr (j >= kLength - 1) write(j - (kLength - 1), sums[j - (kLength - 1)]);
  });
}

// Computes the kSweepOutputs outputs from `first`, which must all be inside x.
template <int kLength>
LANEWISE_HOT_LOOP void ConvolveSweep(const PixelArgs& given, int64_t first) {
  const PixelArgs args = given;  // Stores could alias the original.
  const float* const first_pixel = args.pixels[first * args.spacing];
  const float* const x_origin = args.pixels[args.inside_begin * args.spacing];
  AcrossChannels<kTileVectors * kLanes>(args, [&](int64_t c) {
    const float* from = first_pixel + c;
    float* out = args.out + first * args.out_stride + c;
    // A sweep crosses memory against its order, which hides it from the hardware's prefetcher. So
    // each one prefetches an equal share of what lies ahead, in order.
    const int64_t share =
        args.sweep_prefetch_bytes + (first * args.channels + c * kSweepOutputs) * sizeof(float);
    const auto prefetch = [&](const float* origin, int output) {
      const int64_t bytes = int64_t{output} * kTileVectors * kVectorBytes;
      if (bytes % kLineBytes == 0) PrefetchToL2(origin, share + bytes);
    };
    const auto read = [&](auto j, F32(&x)[kTileVectors]) {
      if constexpr (j >= kLength - 1) prefetch(x_origin, j - (kLength - 1));
      Unroll<kTileVectors>([&](auto v) { x[v] = Load(from + v * kLanes); });
      from = Opaque(from + args.x_stride);
    };
    const auto write = [&](int i, const F32(&sums)[kTileVectors]) {
      prefetch(args.out, i);
      Unroll<kTileVectors>([&](auto v) { Store(sums[v], out + v * kLanes); });
      out = Opaque(out + args.out_stride);
    };
    if constexpr ((2 * kLength + 1) * kTileVectors <= kRegisters) {
      Sweep<kLength, kTileVectors>(args, c, read, write);
    } else {
      // Registers hold one vector's weights, so there are two sweeps. The first sets aside the
      // second's inputs and its own outputs, so that each line of x and y is still touched once.
      F32 kept[2 * kSweepOutputs + kLength - 1];
      F32* const outputs = Opaque(kept);
      F32* const inputs = outputs + kSweepOutputs;
      Sweep<kLength, 1>(
          args, c,
          [&](auto j, F32(&x)[1]) {
            F32 both[2];
            read(j, both);
            x[0] = both[0];
            inputs[j] = both[1];
          },
          [&](int i, const F32(&sums)[1]) { outputs[i] = sums[0]; });
      const F32* const again = Opaque(outputs);
      Sweep<kLength, 1>(
          args, c + kLanes, [&](auto j, F32(&x)[1]) { x[0] = again[kSweepOutputs + j]; },
          [&](int i, const F32(&sums)[1]) {
            write(i, {again[i], sums[0]});
          });
    }
  });
}

// Computes the outputs from `first` to `end`, in the largest tiles that fit.
template <int kLength, int kSlide, int kOutputs = kTileOutputs>
void ConvolveInTiles(const PixelArgs& args, int64_t first, int64_t end) {
  const int64_t rest = end - (end - first) % kOutputs;
  if (rest > first) ConvolveTiles<kLength, kSlide, kOutputs>(args, first, rest);
  if constexpr (kOutputs > 1) {
    // One tile that overlaps the last is cheaper than several small ones.
    if (end >= kOutputs && end - rest > kOutputs / 2)
      return ConvolveTiles<kLength, kSlide, kOutputs>(args, end - kOutputs, end);
    ConvolveInTiles<kLength, kSlide, kOutputs / 2>(args, rest, end);
  }
}

template <int kLength, int kSlide>
void ConvolvePixelsWith(const PixelArgs& args) {
  int64_t next = 0;
  if constexpr (kSlide == 1 && kLength > 1) {
    if (args.inside_end - args.inside_begin >= kSweepOutputs) {
      ConvolveInTiles<kLength, kSlide>(args, 0, args.inside_begin);
      // The last sweep may overlap the one before.
      for (next = args.inside_begin; args.inside_end - next > kSweepOutputs / 3;) {
        next = Least(next + kSweepOutputs, args.inside_end);
        ConvolveSweep<kLength>(args, next - kSweepOutputs);
      }
    }
  }
  ConvolveInTiles<kLength, kSlide>(args, next, args.outputs);
}

inline void ConvolvePixels(const PixelArgs& args) {
  WithConstant<7>(args.run_length, [&](auto length) {
    WithConstant<2>(args.slide, [&](auto slide) {
      constexpr int kLength = decltype(length)::value;
      constexpr int kSlide = decltype(slide)::value;
      if constexpr (SharesLoads(kLength, kSlide)) ConvolvePixelsWith<kLength, kSlide>(args);
    });
  });
}

}  // namespace
}  // namespace lanewise::simd
