// From the planes' products to rows of y.
#pragma once

#include "kernels/ops/conv/body/input.h"
#include "kernels/ops/conv/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// One strip of `count` outputs, whose sums lie together. They go to y[first], y[first + step], ...
struct StripRun {
  const float* sums;
  int64_t count;
  int64_t column;
  int64_t first;
  int64_t step;
};

// For a run that lies wholly inside y.
template <int kResiduals, bool kScaled>
LANEWISE_INLINE void WriteWhole(const ConvOutputArgs& args, const StripRun& run) {
  F32 bias[kParts];
  Unroll<kParts>([&](auto part) { bias[part] = Load(args.bias + run.column + part * kLanes); });
  float* const y = args.y;
  const float* const residuals[2] = {args.residuals[0], args.residuals[1]};
  const F32 divisor = Splat(args.divisor);
  const F32 factor = Splat(args.factor);
  const float* const end = run.sums + run.count * kStrip;
  int64_t at = run.first;
  for (const float* sums = run.sums; sums != end; sums += kStrip, at += run.step) {
    Unroll<kParts>([&](auto part) {
      F32 value = Add(Load(sums + part * kLanes), bias[part]);
      Unroll<kResiduals>(
          [&](auto i) { value = Add(value, Load(residuals[i] + at + part * kLanes)); });
      if constexpr (kScaled) value = Mul(Div(value, divisor), factor);
      Store(value, y + at + part * kLanes);
    });
  }
}

// For one output's strip that is ragged, or that crosses an end of y.
inline void WritePart(const ConvOutputArgs& args, const float* sums, int64_t column, int64_t at) {
  const int64_t end = Least(Least(kStrip, args.columns - column), args.floats - at);
  for (int64_t i = Most(-at, 0); i < end; i += kLanes) {
    const int64_t count = Least(end - i, kLanes);
    F32 value = Add(LoadSome(sums + i, count), LoadSome(args.bias + column + i, count));
    for (const float* residual : args.residuals) {
      if (residual != nullptr) value = Add(value, LoadSome(residual + (at + i), count));
    }
    StoreSome(Mul(Div(value, Splat(args.divisor)), Splat(args.factor)), args.y + (at + i), count);
  }
}

LANEWISE_HOT_LOOP inline void Write(const ConvOutputArgs& args, StripRun run) {
  const auto write_part = [&](int64_t i) {
    WritePart(args, run.sums + i * kStrip, run.column, run.first + i * run.step);
  };
  const bool ragged = run.column + kStrip > args.columns;
  while (run.count > 0 && (ragged || run.first + (run.count - 1) * run.step + kStrip > args.floats))
    write_part(--run.count);
  for (; run.count > 0 && run.first < 0; --run.count, run.sums += kStrip, run.first += run.step)
    write_part(0);
  const int residuals = args.residuals[1] != nullptr ? 2 : args.residuals[0] != nullptr ? 1 : 0;
  WithConstant<3>(residuals + 1, [&](auto n) {
    constexpr int kResiduals = decltype(n)::value - 1;
    if (args.divisor == 1 && args.factor == 1) return WriteWhole<kResiduals, false>(args, run);
    WriteWhole<kResiduals, true>(args, run);
  });
}

// One strip of one tile, which has `size` outputs.
template <typename Scheme>
LANEWISE_HOT_LOOP void BackwardStrip(const float* planes, int64_t plane_stride, int64_t size,
                                     float* sums) {
#pragma GCC unroll 1
  for (int part = 0; part < kParts; ++part, planes += kLanes, sums += kLanes) {
    const auto plane = [&](int index) { return Load(planes + index * plane_stride); };
    Scheme::Backward(plane, [&](int row, F32 value) { Store(value, sums + row * kStrip); });
    float* const last = sums + (size - 1) * kStrip;
    Store(Add(Load(last), plane(Scheme::kPlanes - 1)), last);
  }
}

template <typename Scheme>
void TransformOutput(const ConvOutputArgs& args) {
  ForEachTile(args.tiles, [&](int64_t tile, int64_t output) {
    const float* planes = args.planes + tile * kStrip;
    for (int64_t at = 0; at < args.columns; at += kStrip, planes += args.strides.strip) {
      alignas(64) float sums[Scheme::kRows * kStrip];
      BackwardStrip<Scheme>(planes, args.strides.plane, args.tiles.size, sums);
      Write(args, {sums, args.tiles.size, at, output * args.y_stride + args.offset + at,
                   args.tiles.dilation * args.y_stride});
    }
  });
}

// The direct scheme's one plane is already the sums.
inline void WriteSums(const ConvOutputArgs& args) {
  const float* sums = args.planes;
  for (int64_t at = 0; at < args.columns; at += kStrip, sums += args.strides.strip) {
    Write(args, {sums, args.tiles.count, at, args.tiles.first * args.y_stride + args.offset + at,
                 args.y_stride});
  }
}

}  // namespace
}  // namespace lanewise::simd
