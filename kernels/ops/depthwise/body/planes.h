// The plane kernel, which has positions across the lanes and reads a padded copy of x.
#pragma once

#include "kernels/ops/depthwise/kernel_table.h"
#include "kernels/ops/shared/float_types.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

template <int kStride, typename T>
LANEWISE_HOT_LOOP void StageAs(const StageArgs& args, const T* from) {
  // Stores could alias the arguments, so they are copied.
  const auto [source, width, channels, rows, columns, to, channel_pitch, row_pitch, odd_offset] =
      args;
  const int64_t rest = columns % (kStride * kLanes);
  const int64_t whole = columns - rest;
  const int64_t counts[2] = {Least(rest, kLanes), Most(rest - kLanes, 0)};
  for (int64_t channel = 0; channel < channels; ++channel) {
    const T* in = from + channel * source.stride;
    float* out = to + channel * channel_pitch;
    for (int64_t row = 0; row < rows; ++row, in += width, out += row_pitch) {
      F32 vectors[kStride];
      const auto put = [&, odd = odd_offset](int64_t at) {
        if constexpr (kStride == 2) Unzip(vectors);
        Unroll<kStride>([&](auto i) { Store(vectors[i], out + at + i * odd); });
      };
#pragma GCC unroll 2
      for (int64_t at = 0; at < whole / kStride; at += kLanes) {
        Unroll<kStride>([&](auto i) { vectors[i] = Load(in + at * kStride + i * kLanes); });
        put(at);
      }
      if (rest == 0) continue;
      Unroll<kStride>([&](auto i) {
        vectors[i] =
            i > 0 && counts[i] == 0 ? Splat(0.0F) : LoadSome(in + whole + i * kLanes, counts[i]);
      });
      put(whole / kStride);
    }
  }
}

inline void Stage(const StageArgs& args) {
  WithFloats(args.from.dtype, args.from.data, [&](auto* from) {
    args.odd_offset == 0 ? StageAs<1>(args, from) : StageAs<2>(args, from);
  });
}

inline constexpr int kStripeSums = kRegisters > 16 ? 8 : 6;

// A stripe is the vectors of outputs that are computed together. They are all in one channel.
struct Stripe {
  const float* in;
  const float* weights;
  F32 bias;
  float* out;
  int64_t columns;  // From the first vector to the end of its row.
};

// A stripe whose vectors lie side by side in a row.
template <int kPhases>
struct Across {
  static constexpr int kMost = kStripeSums / kPhases;
  static constexpr int kVectorsEach = kPhases;
  static constexpr bool kDown = false;

  template <int kCount>
  static LANEWISE_INLINE void Run(const PlaneArgs& args, const Stripe& stripe) {
    F32 sums[kCount][kPhases];
    Unroll<kPhases>([&](auto phase) {
      Unroll<kCount>([&](auto i) { sums[i][phase] = stripe.bias; });
      for (const PlaneTap* tap = args.taps[phase]; tap != args.taps[phase + 1]; ++tap) {
        const F32 w = Splat(stripe.weights[tap->weight]);
        F32 x[kCount];
        LoadRun(stripe.in + tap->offset, x);
        Unroll<kCount>([&](auto i) { sums[i][phase] = MulAdd(x[i], w, sums[i][phase]); });
      }
    });
    Unroll<kCount>([&](auto i) {
      if constexpr (kPhases == 2) Zip(sums[i]);
      Unroll<kPhases>([&](auto half) {
        const int64_t column = (i * kPhases + half) * kLanes;
        if (i + 1 < kCount) return Store(sums[i][half], stripe.out + column);
        if (half == 0 || column < stripe.columns) {
          StoreSome(sums[i][half], stripe.out + column, Least(stripe.columns - column, kLanes));
        }
      });
    });
  }
};

// A stripe whose vectors lie one under another.
struct Down {
  static constexpr int kMost = kStripeSums;
  static constexpr int kVectorsEach = 1;
  static constexpr bool kDown = true;

  template <int kCount>
  static LANEWISE_INLINE void Run(const PlaneArgs& args, const Stripe& stripe) {
    F32 sums[kCount];
    Unroll<kCount>([&](auto i) { sums[i] = stripe.bias; });
    for (const PlaneTap* tap = args.taps[0]; tap != args.taps[1]; ++tap) {
      const F32 w = Splat(stripe.weights[tap->weight]);
      const float* const x = Opaque(stripe.in + tap->offset);
      Unroll<kCount>([&](auto i) { sums[i] = MulAdd(Load(x + i * args.row_pitch), w, sums[i]); });
    }
    const int64_t lanes = Least(stripe.columns, kLanes);
    Unroll<kCount>([&](auto i) { StoreSome(sums[i], stripe.out + i * args.columns, lanes); });
  }
};

// Computes the vectors from `first` to `end` of every channel, in stripes of kCount.
template <typename Kind, int kCount>
LANEWISE_HOT_LOOP void ConvolveStripes(const PlaneArgs args, int64_t first, int64_t end) {
  constexpr int64_t kWidth = int64_t{Kind::kVectorsEach} * kLanes;
  for (int64_t channel = 0; channel < args.channels; ++channel) {
    const auto run = [&](int64_t in, int64_t out, int64_t column) {
      Kind::template Run<kCount>(
          args,
          {args.in + channel * args.channel_pitch + in, args.weights + channel,
           Splat(args.bias[channel]), args.out + channel * args.rows * args.columns + out + column,
           args.columns - column});
    };
    for (int64_t at = first; at < end; at += kCount) {
      if constexpr (Kind::kDown) {
        for (int64_t column = 0; column < args.columns; column += kLanes) {
          run(at * args.row_pitch + column, at * args.columns, column);
        }
      } else {
        run(at * kLanes, 0, at * kWidth);
      }
    }
  }
}

// Stripes are of nearly equal length, so that all hide the latency of a multiply-add.
template <typename Kind>
void ConvolvePlanesAs(const PlaneArgs& args) {
  constexpr int64_t kWidth = int64_t{Kind::kVectorsEach} * kLanes;
  const int64_t length = Kind::kDown ? args.rows : (args.columns + kWidth - 1) / kWidth;
  const int64_t stripes = (length + Kind::kMost - 1) / Kind::kMost;
  const int64_t each = length / stripes;
  const int64_t longer = length % stripes * (each + 1);
  const auto run = [&](int64_t count, int64_t first, int64_t end) {
    WithConstant<Kind::kMost>(count, [&](auto n) { ConvolveStripes<Kind, n>(args, first, end); });
  };
  if (longer > 0) run(each + 1, 0, longer);
  run(each, longer, length);
}

inline void ConvolvePlanes(const PlaneArgs& args) {
  if (args.phases == 2) return ConvolvePlanesAs<Across<2>>(args);
  if (args.rows == 1) return ConvolvePlanesAs<Across<1>>(args);
  ConvolvePlanesAs<Down>(args);
}

}  // namespace
}  // namespace lanewise::simd
