// The loop behind both 3 x 3 kernels. It keeps the nine weights in registers and walks down a few
// strips of the image, so that each input is loaded once for the three rows of outputs that use it.
#pragma once

#include "kernels/ops/depthwise/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// This is simd.h's Opaque, for a pointer that is written through.
template <typename T>
LANEWISE_INLINE T* Opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// Computes kRows outputs, one under another, in each of kStrips strips.
//   bias() gives the value that a sum starts from.
//   read_row(j, use) calls use(strip, tap, x) for the inputs in row j, each strip's taps in order.
//   write_row(i, sums) stores row i of the outputs.
template <int kStride, int kRows, int kStrips, typename Bias, typename Read, typename Write>
LANEWISE_INLINE void WalkDown(const F32 (&weights)[9], const Bias& bias, const Read& read_row,
                              const Write& write_row) {
  F32 sums[kRows][kStrips];
  Unroll<(kRows - 1) * kStride + 3>([&](auto j) LANEWISE_INLINED {
    constexpr int kRow = decltype(j)::value;
    if constexpr (kRow % kStride == 0 && kRow / kStride < kRows)
      Unroll<kStrips>([&](auto strip) LANEWISE_INLINED { sums[kRow / kStride][strip] = bias(); });
    read_row(j, [&](auto strip, auto tap, F32 x) LANEWISE_INLINED {
      Unroll<3>([&](auto filter_row) LANEWISE_INLINED {
        constexpr int kTop = kRow - decltype(filter_row)::value;
        if constexpr (kTop >= 0 && kTop % kStride == 0 && kTop / kStride < kRows)
          Accumulate(x, weights[3 * filter_row + tap], sums[kTop / kStride][strip]);
      });
    });
    if constexpr (kRow >= 2 && kRow % kStride == 0)
      write_row((kRow - 2) / kStride, sums[(kRow - 2) / kStride]);
  });
}

// The scalar set, whose vectors are structs, gains nothing from tall bands and compiles them
// slowly.
inline constexpr int kBandRows = __is_class(F32) ? 2 : kUsualSide;

// Splits `rows` between bands of kBandRows rows and bands of one, and calls
// bands(Constant<the rows in each>, first row, end row) for each kind. A few rows left over are
// done one at a time. More than that are worth a last band that overlaps the one before.
template <typename Bands>
LANEWISE_INLINE void InBands(int64_t rows, const Bands& bands) {
  const int64_t left_over = rows % kBandRows;
  const int64_t split = rows > kBandRows && left_over > kBandRows / 2 ? rows : rows - left_over;
  if (split > 0) bands(Constant<kBandRows>{}, 0, split);
  if (split < rows) bands(Constant<1>{}, split, rows);
}

}  // namespace
}  // namespace lanewise::simd
