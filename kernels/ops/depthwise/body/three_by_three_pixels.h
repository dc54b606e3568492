// The 3 x 3 kernel that has channels across the lanes. It needs no table of pixels, because only
// the outermost rows and columns of a tile can be padding.
#pragma once

#include "kernels/ops/depthwise/body/pixels.h"
#include "kernels/ops/depthwise/body/strips.h"

namespace lanewise::simd {
namespace {

// A column of pixels that is read from the top down. A column of padding stays on its zeros.
struct PixelColumn {
  const float* pixel;
  int64_t row_stride;
};

// Computes kRows rows of outputs from row `first`, a tile of a few columns at a time.
template <int kStride, int kRows>
LANEWISE_HOT_LOOP void ConvolvePixelBand(const ThreeByThreePixelArgs& given, int64_t first) {
  constexpr int kColumns = kRegisters > 16 ? kUsualSide : 2;
  constexpr int kLastColumn = (kColumns - 1) * kStride + 2;  // These two count a tile's inputs.
  constexpr int kLastRow = (kRows - 1) * kStride + 2;
  const ThreeByThreePixelArgs args = given;  // Stores could alias the original.
  const int64_t x_row = args.width * args.x_stride;
  const int64_t out_row = args.columns * args.out_stride;
  const int64_t top = first * kStride - args.pad_top;
  const bool pads_above = top < 0;
  const bool pads_below = top + kLastRow == args.height;
  for (int64_t next = 0; next < args.columns; next += kColumns) {
    const int64_t column = Least(next, args.columns - kColumns);
    const int64_t left = column * kStride - args.pad_left;
    // The tile's second column of inputs, in its first row.
    const float* const second = args.x + top * x_row + (left + 1) * args.x_stride;
    const PixelColumn padding = {args.zeros, 0};
    const PixelColumn leftmost = left < 0 ? padding : PixelColumn{second - args.x_stride, x_row};
    const PixelColumn rightmost =
        left + kLastColumn == args.width
            ? padding
            : PixelColumn{second + (kLastColumn - 1) * args.x_stride, x_row};
    AcrossChannels<kLanes>(args, [&](int64_t c) LANEWISE_INLINED {
      F32 weights[9];
      const float* from = args.weights + c;
      Unroll<9>([&](auto tap) LANEWISE_INLINED {
        weights[tap] = Load(from);
        from = Opaque(from + args.weights_stride);
      });
      const float* left_pixel = leftmost.pixel + c;
      const float* middle = second + c;
      const float* right_pixel = rightmost.pixel + c;
      const auto read_row = [&](auto j, const auto& use) LANEWISE_INLINED {
        const bool pads = (j == 0 && pads_above) || (j == kLastRow && pads_below);
        const float* const starts[] = {pads ? args.zeros : left_pixel, pads ? args.zeros : middle,
                                       pads ? args.zeros : right_pixel};
        const int64_t step = pads ? 0 : args.x_stride;
        Unroll<kLastColumn + 1>([&](auto i) LANEWISE_INLINED {
          const F32 x = Load(i == 0             ? starts[0]
                             : i == kLastColumn ? starts[2]
                                                : starts[1] + (i - 1) * step);
          Unroll<kColumns>([&](auto strip) LANEWISE_INLINED {
            constexpr int kTap = decltype(i)::value - decltype(strip)::value * kStride;
            if constexpr (kTap >= 0 && kTap < 3) use(strip, Constant<kTap>{}, x);
          });
        });
        if (j == kLastRow) return;
        left_pixel = Opaque(left_pixel + leftmost.row_stride);
        middle = Opaque(middle + x_row);
        right_pixel = Opaque(right_pixel + rightmost.row_stride);
      };
      float* out = args.out + first * out_row + column * args.out_stride + c;
      const auto write_row = [&](int /*i*/, const F32(&sums)[kColumns]) LANEWISE_INLINED {
        Unroll<kColumns>([&](auto strip) LANEWISE_INLINED {
          // With narrower vectors, most of these would ask for the same line again.
          if constexpr (2 * kVectorBytes >= kLineBytes)
            PrefetchToL1(out + strip * args.out_stride, args.prefetch_bytes);
          Store(sums[strip], out + strip * args.out_stride);
        });
        out = Opaque(out + out_row);
      };
      const float* bias = args.bias + c;
      WalkDown<kStride, kRows, kColumns>(
          weights, [&]() LANEWISE_INLINED { return Load(bias = Opaque(bias)); }, read_row,
          write_row);
    });
  }
}

template <int kStride>
void ConvolvePixelBands(const ThreeByThreePixelArgs& args) {
  InBands(args.rows, [&](auto rows, int64_t next, int64_t end) {
    for (; next < end; next += rows) {
      const int64_t first = Least(next, end - rows);
      // Rows that are a multiple of 4 KiB apart share one set of an x86 L1 cache. A tile that reads
      // half of each line must then be short, or the other halves are gone before the next tile.
      if constexpr (rows > 1 && 2 * kVectorBytes == kLineBytes) {
        if (args.width * args.x_stride * sizeof(float) % 4096 == 0) {
          ConvolvePixelBand<kStride, rows / 2>(args, first);
          ConvolvePixelBand<kStride, rows - rows / 2>(args, first + rows / 2);
          continue;
        }
      }
      ConvolvePixelBand<kStride, rows>(args, first);
    }
  });
}

inline void ConvolveThreeByThreePixels(const ThreeByThreePixelArgs& args) {
  args.stride == 2 ? ConvolvePixelBands<2>(args) : ConvolvePixelBands<1>(args);
}

}  // namespace
}  // namespace lanewise::simd
