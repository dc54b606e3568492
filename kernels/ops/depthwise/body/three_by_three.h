// The 3 x 3 kernel, which has positions across the lanes and reads x where it lies.
#pragma once

#include "kernels/ops/depthwise/body/rows.h"
#include "kernels/ops/depthwise/body/strips.h"

namespace lanewise::simd {
namespace {

// Which sides of the plane a strip touches. One that touches both may be narrower than a vector.
enum class Sides : uint8_t { kNeither, kLeft, kRight, kBoth };

// Some rows of one channel's outputs.
struct PlaneBand {
  F32 weights[9];
  const float* bias;
  // The first tap's input for column 0, in the second row that the band reads. Only the first and
  // the last of those rows can be padding.
  const float* second_row;
  bool pads_above;
  bool pads_below;
  float* out;
  const float* out_end;  // The outputs from `out` up to here are written later, or again.
  // Negative in the lanes of the left strip that have padding under the first tap, and in those of
  // the right strip that have x under the last.
  F32 left_padding;
  F32 right_inputs;
};

// The inputs under tap kTap of a row of the filter.
template <int kStride, Sides kSides, int kTap>
LANEWISE_INLINE F32 InputsUnder(const PlaneBand& band, const float* row) {
  F32 x;
  if constexpr (kStride == 1) {
    x = Load(row + kTap);
  } else {
    constexpr int kEven = kTap / 2 * 2;
    F32 pair[2] = {Load(row + kEven), Load(row + kEven + kLanes)};
    Unzip(pair);
    x = pair[kTap % 2];
  }
  const F32 zero = Splat(0.0F);
  if constexpr (kTap == 0 && (kSides == Sides::kLeft || kSides == Sides::kBoth))
    x = IfLess(band.left_padding, zero, zero, x);
  if constexpr (kTap == 2 && (kSides == Sides::kRight || kSides == Sides::kBoth))
    x = IfLess(band.right_inputs, zero, x, zero);
  return x;
}

// Computes the strip at `column` and, if two kSides are given, the one `apart` columns to its
// right.
template <int kStride, int kRows, Sides... kSides>
LANEWISE_INLINE void ConvolveStrips(const ThreeByThreeArgs& args, const PlaneBand& band,
                                    int64_t column, int64_t apart) {
  constexpr int kStrips = sizeof...(kSides);
  static constexpr Sides kSidesOf[] = {kSides...};
  static constexpr float kZeros[3 * kLanes] = {};
  constexpr int kLastRow = (kRows - 1) * kStride + 2;
  const float* row = band.second_row + column * kStride;
  float* out = band.out + column;
  const auto read_row = [&](auto j, const auto& use) LANEWISE_INLINED {
    if constexpr (j > 1) {
      if constexpr (j != kLastRow) row = Opaque(row + args.width);
    }
    const bool pads = (j == 0 && band.pads_above) || (j == kLastRow && band.pads_below);
    const int64_t down = j == 0 ? -args.width : j == kLastRow ? args.width : 0;
    Unroll<3 * kStrips>([&](auto n) LANEWISE_INLINED {
      constexpr int kStrip = decltype(n)::value % kStrips;
      constexpr int kTap = decltype(n)::value / kStrips;
      const float* const from = pads ? kZeros : row + down + kStrip * apart * kStride;
      use(Constant<kStrip>{}, Constant<kTap>{},
          InputsUnder<kStride, kSidesOf[kStrip], kTap>(band, from));
    });
  };
  const auto write_row = [&](int /*i*/, const F32(&sums)[kStrips]) LANEWISE_INLINED {
    // The lanes beyond a narrow row land on later rows, which then overwrite them.
    if (kSidesOf[0] != Sides::kBoth || band.out_end - out >= kLanes) [[likely]] {
      Unroll<kStrips>([&](auto strip)
                          LANEWISE_INLINED { Store(sums[strip], out + strip * apart); });
    } else {
      StoreSome(sums[0], out, args.columns);
    }
    out = Opaque(out + args.columns);
  };
  WalkDown<kStride, kRows, kStrips>(
      band.weights, [&]() LANEWISE_INLINED { return Splat(*Opaque(band.bias)); }, read_row,
      write_row);
}

// Strips go in pairs, since one alone has too few independent sums to keep the multipliers busy.
template <int kStride, int kRows>
LANEWISE_INLINE void ConvolveBand(const ThreeByThreeArgs& args, const PlaneBand& band) {
  // Strips cross memory against its order, so each prefetches its share of what follows the band.
  const int64_t y_lead = Most(kRows * args.columns * sizeof(float), 2 * kPrefetchBytes);
  int64_t prefetched = 0;
  const auto prefetch_for = [&](int64_t columns) LANEWISE_INLINED {
    for (; prefetched < kRows * columns * int64_t{sizeof(float)}; prefetched += kLineBytes) {
      PrefetchToL1(band.out, y_lead + prefetched);
      Unroll<kStride * kStride>([&](auto line) LANEWISE_INLINED {
        PrefetchToL1(band.second_row + args.width,
                     (y_lead + prefetched) * kStride * kStride + kLineBytes * line);
      });
    }
  };
  const int64_t last = args.columns - kLanes;
  prefetch_for(Least(args.columns, 2 * kLanes));
  if (last <= 0) return ConvolveStrips<kStride, kRows, Sides::kBoth>(args, band, 0, 0);
  ConvolveStrips<kStride, kRows, Sides::kLeft, Sides::kRight>(args, band, 0, last);
  int64_t column = kLanes;
  for (; column + kLanes < last; column += 2 * kLanes) {
    prefetch_for(column + 3 * kLanes);
    ConvolveStrips<kStride, kRows, Sides::kNeither, Sides::kNeither>(args, band, column, kLanes);
  }
  prefetch_for(args.columns);
  if (column < last) ConvolveStrips<kStride, kRows, Sides::kNeither>(args, band, column, 0);
}

template <int kStride, int kRows>
LANEWISE_HOT_LOOP void ConvolveBands(const ThreeByThreeArgs& given, int64_t first_row,
                                     int64_t end_row) {
  const ThreeByThreeArgs args = given;  // Stores could alias the original.
  // The first column of outputs whose last tap is beyond the row.
  const int64_t first_beyond = (args.width + args.pad_left - 2 + kStride - 1) / kStride;
  PlaneBand band = {.left_padding = CountingFrom(-args.pad_left),
                    .right_inputs = CountingFrom(Most(args.columns - kLanes, 0) - first_beyond)};
  for (int64_t c = 0; c < args.channels; ++c) {
    Unroll<9>([&](auto tap) LANEWISE_INLINED {
      band.weights[tap] = Splat(args.weights[tap * args.weights_stride + c]);
    });
    band.bias = args.bias + c;
    // Bands of the other kind may have written the next channel's rows already.
    const int64_t unwritten = first_row == 0 ? args.channels : c + 1;
    band.out_end = args.out + unwritten * args.rows * args.columns;
    for (int64_t next = first_row; next < end_row; next += kRows) {
      const int64_t first = Least(next, end_row - kRows);
      const int64_t top = first * kStride - args.pad_top;
      band.second_row = args.x + c * args.x_stride + (top + 1) * args.width - args.pad_left;
      band.pads_above = top < 0;
      band.pads_below = top + (kRows - 1) * kStride + 2 == args.height;
      band.out = args.out + (c * args.rows + first) * args.columns;
      ConvolveBand<kStride, kRows>(args, band);
    }
  }
}

inline void ConvolveThreeByThree(const ThreeByThreeArgs& args) {
  InBands(args.rows, [&](auto rows, int64_t first, int64_t end) {
    args.stride == 2 ? ConvolveBands<2, rows>(args, first, end)
                     : ConvolveBands<1, rows>(args, first, end);
  });
}

}  // namespace
}  // namespace lanewise::simd
