// The input transform: turns tiles of rows of x into planes. schemes.h has the arithmetic.
#pragma once

#include "kernels/ops/conv/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// A leaky ReLU, for a slope above 0 and at most 1. The operands of Max are then either both NaN, or
// both zero with one sign, or neither. Those are the cases in which every instruction set's Max
// agrees.
LANEWISE_INLINE F32 Leaky(F32 x, F32 slope) { return Max(x, Mul(x, slope)); }

// Calls body(the tile's index in the run, the index of its first output) for each tile.
template <typename Body>
LANEWISE_INLINE void ForEachTile(const TileRun& tiles, const Body& body) {
  int64_t phase = tiles.first % tiles.dilation;
  int64_t start = (tiles.first - phase) * tiles.size;
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    body(tile, start + phase);
    if (++phase < tiles.dilation) continue;
    phase = 0;
    start += tiles.size * tiles.dilation;
  }
}

// Copies up to a strip of floats through the leaky ReLU, and fills the rest of the strip with
// zeros.
LANEWISE_INLINE void CopyStrip(const float* from, int64_t count, F32 slope, float* to) {
  Unroll<kParts>([&](auto part) {
    const int64_t some = Least(count - part * kLanes, kLanes);
    Store(some > 0 ? Leaky(LoadSome(from + part * kLanes, some), slope) : Splat(0.0F),
          to + part * kLanes);
  });
}

// Transforms one strip of channels of one tile. Strides are in floats.
template <typename Scheme>
LANEWISE_HOT_LOOP void ForwardStrip(const float* x, int64_t x_stride, float slope, float* planes,
                                    int64_t plane_stride) {
#pragma GCC unroll 1
  for (int part = 0; part < kParts; ++part, x += kLanes, planes += kLanes) {
    Scheme::Forward([&](int row) { return Leaky(Load(x + row * x_stride), Splat(slope)); },
                    [&](int plane, F32 value) { Store(value, planes + plane * plane_stride); });
  }
}

template <typename Scheme>
void TransformInput(const ConvInputArgs& given) {
  const ConvInputArgs args = given;
  const int64_t dilation = args.tiles.dilation;
  ForEachTile(args.tiles, [&](int64_t tile, int64_t output) {
    const int64_t first = output - args.padding;
    const bool inside = first >= args.begin && first + (Scheme::kRows - 1) * dilation < args.end;
    float* planes = args.planes + tile * kStrip;
    for (int64_t at = 0; at < args.channels; at += kStrip, planes += args.strides.strip) {
      if (inside && at + kStrip <= args.channels) {
        ForwardStrip<Scheme>(args.x + (first - args.begin) * args.x_stride + at,
                             dilation * args.x_stride, args.slope, planes, args.strides.plane);
        continue;
      }
      alignas(64) float padded[Scheme::kRows * kStrip];
      for (int64_t i = 0, row = first; i < Scheme::kRows; ++i, row += dilation) {
        const bool real = row >= args.begin && row < args.end;
        CopyStrip(real ? args.x + (row - args.begin) * args.x_stride + at : nullptr,
                  real ? args.channels - at : 0, Splat(1.0F), padded + i * kStrip);
      }
      ForwardStrip<Scheme>(padded, kStrip, args.slope, planes, args.strides.plane);
    }
  });
}

// The direct scheme: the rows under an output's taps are put side by side, with no gaps.
inline void GatherTaps(const ConvInputArgs& given) {
  const ConvInputArgs args = given;
  const F32 slope = Splat(args.slope);
  const int64_t depth = args.taps * args.channels;
  const bool adjacent =
      args.taps == 1 || (args.tap_dilation == 1 && args.x_stride == args.channels);
  ForEachTile(args.tiles, [&](int64_t tile, int64_t output) {
    const int64_t first = output * args.stride - args.padding;
    float* to = args.planes + tile * kStrip;
    const auto copy = [&](const float* from, int64_t count) {
      for (; count >= kStrip; count -= kStrip, from += kStrip, to += args.strides.strip)
        CopyStrip(from, kStrip, slope, to);
      if (count > 0) CopyStrip(from, count, slope, to);
    };
    if (adjacent && first >= args.begin && first + args.taps <= args.end)
      return copy(args.x + (first - args.begin) * args.x_stride, depth);
    if (args.channels % kStrip != 0)
      CopyStrip(nullptr, 0, slope, to + (depth - 1) / kStrip * args.strides.strip);
    for (int64_t tap = 0, row = first; tap < args.taps; ++tap, row += args.tap_dilation) {
      const bool real = row >= args.begin && row < args.end;
      const float* from = real ? args.x + (row - args.begin) * args.x_stride : nullptr;
      if (real && args.channels % kStrip == 0) {
        copy(from, args.channels);
        continue;
      }
      for (int64_t i = 0, k = tap * args.channels; i < args.channels; ++i, ++k) {
        const float value = real ? from[i] : 0;
        args.planes[k / kStrip * args.strides.strip + tile * kStrip + k % kStrip] =
            value < 0 ? value * args.slope : value;
      }
      if (args.channels % kStrip == 0) to += args.channels / kStrip * args.strides.strip;
    }
  });
}

}  // namespace
}  // namespace lanewise::simd
