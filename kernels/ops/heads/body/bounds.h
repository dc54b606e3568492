// From integer dot products to upper bounds on scores. screen_query.h has the derivation.
#pragma once

#include "kernels/ops/heads/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// A coarse code q stands for 16 * (q - 31.5) steps, which is 8 * (2q - 63).
template <int kDigits>
LANEWISE_HOT_LOOP void CoarseBoundsWith(const ScreenView screen, const QueryDigits query,
                                        const int32_t* dots, float* estimates, float* bounds) {
  for (int64_t row = 0; row < screen.rows; row += kLanes) {
    F32 steps = Splat(0.0F);
    Unroll<kDigits>([&](auto d) {
      const I32 dot = Load(dots + d * screen.rows + row);
      const I32 centred = Add(Add(dot, dot), Splat(-63 * query.sum[d]));
      steps = MulAdd(ToF32(centred), Splat(8 * query.step[d]), steps);
    });
    const F32 estimate = MulAdd(steps, Load(screen.step + row), Load(screen.bias + row));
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

LANEWISE_INLINE int32_t FineDot(const uint8_t* codes, const int8_t* digits, int64_t width) {
  constexpr int64_t kHalf = kFineBlock / 2;
  I32 sums[kParts][2] = {};
  for (int64_t k = 0; k < width; k += kFineBlock) {
    Unroll<kParts>([&](auto part) {
      Bytes halves[2];
      Unpack4(LoadBytes(codes + k / 2 + part * kVectorBytes), halves);
      Unroll<2>([&](auto half) {
        sums[part][half] = DotLanes(sums[part][half], halves[half],
                                    LoadBytes(digits + k + half * kHalf + part * kVectorBytes));
      });
    });
  }
  I32 total = ZeroI32();
  Unroll<kParts>([&](auto part) { total = Add(total, Add(sums[part][0], sums[part][1])); });
  return ReduceAdd(total);
}

// A fine code r stands for r - 7.5 steps more, which is (2r - 15) / 2.
LANEWISE_HOT_LOOP void FineBounds(const ScreenView& screen, const QueryDigits& query,
                                  const float* estimates, const int32_t* ids, int64_t count,
                                  float* bounds) {
  // The rows are scattered, so each is requested a few rows before its turn.
  constexpr int64_t kAhead = 4;
  const int64_t width = screen.fine_width;
  for (int64_t i = -kAhead; i < count; ++i) {
    if (i + kAhead < count) {
      const int64_t next = ids[i + kAhead];
      for (int64_t k = 0; k < width / 2; k += 64) PrefetchToL1(screen.fine + next * width / 2, k);
      PrefetchToL1(screen.fine_error + next, 0);
    }
    if (i < 0) continue;
    const int64_t row = ids[i];
    float steps = 0;
    for (int d = 0; d < query.count; ++d) {
      const int32_t dot = FineDot(screen.fine + row * width / 2, query.values + d * width, width);
      steps += static_cast<float>(2 * dot - 15 * query.sum[d]) * (query.step[d] / 2);
    }
    const float margin = screen.fine_error[row] * query.norm + screen.norm[row] * query.remainder;
    bounds[i] = estimates[row] + (steps * screen.step[row] + margin);
  }
}

}  // namespace
}  // namespace lanewise::simd
