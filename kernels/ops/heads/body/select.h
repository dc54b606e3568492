// The vector loops that help to pick the largest values, and to draw one.
#pragma once

#include "kernels/ops/heads/kernel_table.h"
#include "kernels/ops/values/body/activations.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline void FoldMax(const float* values, int64_t count, int64_t period, float* maxima) {
  __builtin_memcpy(maxima, values, period * sizeof(float));
  for (int64_t begin = period; begin < count; begin += period) {
    for (int64_t j = 0, end = Least(period, count - begin); j < end; j += kLanes) {
      Store(Max(Load(maxima + j), Load(values + begin + j)), maxima + j);
    }
  }
}

LANEWISE_HOT_LOOP int64_t Collect(const float* values, int64_t count, float threshold,
                                  int32_t* ids) {
  const F32 least = Splat(threshold);
  int64_t found = 0;
  // One mask for 64 values, so that there are few branches to mispredict.
  for (int64_t begin = 0; begin < count; begin += 64) {
    uint64_t mask = 0;
    const auto test = [&](int64_t j) {
      mask |= uint64_t{MaskAtLeast(Load(values + begin + j), least)} << j;
    };
    if (begin + 64 <= count) {
      Unroll<64 / kLanes>([&](auto i) { test(i * kLanes); });
    } else {
      for (int64_t j = 0; begin + j < count; j += kLanes) test(j);
    }
    for (; mask != 0; mask &= mask - 1) {
      ids[found++] = static_cast<int32_t>(begin + __builtin_ctzll(mask));
    }
  }
  return found;
}

inline void Weigh(float* scores, int64_t count, float best, float temperature) {
  for (int64_t i = 0; i < count; i += kLanes)
    Store(ExpOfNegative(Div(Sub(Load(scores + i), Splat(best)), Splat(temperature))), scores + i);
}

}  // namespace
}  // namespace lanewise::simd
