// Packs a matrix that comes with a call, so the packing must be as quick as the product.
#pragma once

#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Rows of b that are read together. The next as many are prefetched meanwhile.
inline constexpr int kTogether = 8;

LANEWISE_HOT_LOOP inline void PackStrips(const float* b, int64_t stride, int64_t depth,
                                         int64_t columns, float* strips, int64_t strip_floats) {
  for (int64_t first = 0; first < depth; first += kTogether) {
    const int64_t rows = Least(kTogether, depth - first);
    float* to = strips + first * kStrip;
    for (int64_t column = 0; column < columns; column += kStrip, to += strip_floats) {
      const float* from = b + first * stride + column;
      if (rows == kTogether && column + kStrip <= columns) {
        Unroll<kTogether>([&](auto k) {
          PrefetchToL2(from + k * stride, kTogether * stride * sizeof(float));
          Unroll<kParts>([&](auto part) {
            Store(Load(from + k * stride + part * kLanes), to + k * kStrip + part * kLanes);
          });
        });
        continue;
      }
      for (int64_t k = 0; k < rows; ++k) {
        for (int64_t at = 0; at < kStrip; at += kLanes) {
          const int64_t count = Least(columns - column - at, kLanes);
          Store(count > 0 ? LoadSome(from + k * stride + at, count) : Splat(0.0F),
                to + k * kStrip + at);
        }
      }
    }
  }
}

}  // namespace
}  // namespace lanewise::simd
