// Turns integer dot products into upper bounds on scores. screen_query.h has the derivation.
#pragma once

#include "kernels/ops/heads/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// A coarse code q stands for 16 * (q - 31.5) quanta, which is 8 * (2q - 63).
template <int kDigits>
LANEWISE_HOT_LOOP void CoarseBoundsWith(const ScreenView screen, const QueryDigits query,
                                        const int32_t* dots, float* estimates, float* bounds) {
  for (int64_t row = 0; row < screen.rows; row += kLanes) {
    F32 quanta = Splat(0.0F);
    Unroll<kDigits>([&](auto d) {
      const I32 dot = Load(dots + d * screen.rows + row);
      const I32 centred = Add(Add(dot, dot), Splat(-63 * query.sum[d]));
      quanta = MulAdd(ToF32(centred), Splat(8 * query.quantum[d]), quanta);
    });
    const F32 estimate = MulAdd(quanta, Load(screen.quantum + row), Load(screen.bias + row));
    const F32 margin = MulAdd(Load(screen.coarse_error + row), Splat(query.norm),
                              Mul(Load(screen.norm + row), Splat(query.remainder)));
    Store(estimate, estimates + row);
    Store(Add(estimate, margin), bounds + row);
  }
}

inline void CoarseBounds(const ScreenView& screen, const QueryDigits& query, const int32_t* dots,
                         float* estimates, float* bounds) {
  query.count == 1 ? CoarseBoundsWith<1>(screen, query, dots, estimates, bounds)
                   : CoarseBoundsWith<2>(screen, query, dots, estimates, bounds);
}

// Rows are refined a few at a time, to share the loads of the digits.
inline constexpr int kFineRows = 4;

// Also requests the rows that come `next`, which are scattered.
LANEWISE_INLINE void FineDots(const uint8_t* const (&rows)[kFineRows],
                              const uint8_t* const (&next)[kFineRows], const int8_t* digits,
                              int64_t width, int32_t (&dots)[kFineRows]) {
  constexpr int64_t kHalf = kFineGroup / 2;
  I32 sums[kFineRows][2] = {};
  for (int64_t k = 0; k < width / 2; k += kHalf) {
    Unroll<kFineRows>([&](auto r) { PrefetchToL1(next[r], k); });
#pragma GCC unroll 1  // Unrolled, plain NEON runs out of registers.
    for (int64_t j = 0; j < kHalf; j += kVectorBytes) {
      const Bytes low = LoadBytes(digits + 2 * k + j);
      const Bytes high = LoadBytes(digits + 2 * k + j + kHalf);
      Unroll<kFineRows>([&](auto r) {
        Bytes codes[2];
        Unpack4(LoadBytes(rows[r] + k + j), codes);
        sums[r][0] = DotLanes(sums[r][0], codes[0], low);
        sums[r][1] = DotLanes(sums[r][1], codes[1], high);
      });
    }
  }
  Unroll<kFineRows>([&](auto r) { dots[r] = ReduceAdd(Add(sums[r][0], sums[r][1])); });
}

// A fine code r stands for r - 7.5 quanta more, which is (2r - 15) / 2.
LANEWISE_HOT_LOOP void FineBounds(const ScreenView& screen, const QueryDigits& query,
                                  const float* estimates, const int32_t* ids, int64_t count,
                                  float* bounds) {
  const int64_t width = screen.fine_width;
  const auto codes_at = [&](int64_t i) {
    return screen.fine + ids[Least(i, count - 1)] * width / 2;
  };
  for (int64_t first = 0; first < count; first += kFineRows) {
    const uint8_t* rows[kFineRows];
    const uint8_t* next[kFineRows];
    Unroll<kFineRows>([&](auto r) {
      rows[r] = codes_at(first + r);
      next[r] = codes_at(first + kFineRows + r);
    });
    float quanta[kFineRows] = {};
    for (int d = 0; d < query.count; ++d) {
      int32_t dots[kFineRows];
      FineDots(rows, next, query.values + d * width, width, dots);
      Unroll<kFineRows>([&](auto r) {
        quanta[r] += static_cast<float>(2 * dots[r] - 15 * query.sum[d]) * (query.quantum[d] / 2);
      });
    }
    for (int64_t r = 0; r < Least(kFineRows, count - first); ++r) {
      const int64_t row = ids[first + r];
      const float margin = screen.fine_error[row] * query.norm + screen.norm[row] * query.remainder;
      bounds[first + r] = estimates[row] + (quanta[r] * screen.quantum[row] + margin);
    }
  }
}

}  // namespace
}  // namespace lanewise::simd
