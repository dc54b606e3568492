// Turns a query into int8 digits.
#pragma once

#include "kernels/ops/heads/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline ScaledSums ScaleQuery(const ScreenView& screen, const float* x, float* scaled) {
  const float* const column_scale = screen.column_scale;
  const float* const mean = screen.mean;
  F32 max_abs = Splat(0.0F);
  F32 square_sum = max_abs;
  F32 mean_dot = max_abs;
  F32 mean_abs = max_abs;
  for (int64_t k = 0, width = screen.width; k < width; k += kLanes) {
    const F32 value = Load(x + k);
    const F32 y = Mul(value, Load(column_scale + k));
    const F32 common = Mul(value, Load(mean + k));
    Store(y, scaled + k);
    max_abs = Max(max_abs, Abs(y));
    square_sum = MulAdd(y, y, square_sum);
    mean_dot = Add(mean_dot, common);
    mean_abs = Add(mean_abs, Abs(common));
  }
  return {ReduceMax(max_abs), ReduceAdd(square_sum), ReduceAdd(mean_dot), ReduceAdd(mean_abs)};
}

inline DigitSums TakeDigits(float* values, int64_t width, float quantum, int8_t* digits) {
  const F32 inverse = Splat(1 / quantum);
  const F32 minus_quantum = Splat(-quantum);
  I32 sum = ZeroI32();
  F32 max_abs = Splat(0.0F);
  F32 square_sum = max_abs;
  for (int64_t k = 0; k < width; k += kLanes) {
    const F32 value = Load(values + k);
    const I32 digit = RoundToI32(Mul(value, inverse));
    const F32 rest = MulAdd(ToF32(digit), minus_quantum, value);
    Store(digit, digits + k);
    Store(rest, values + k);
    sum = Add(sum, digit);
    max_abs = Max(max_abs, Abs(rest));
    square_sum = MulAdd(rest, rest, square_sum);
  }
  return {ReduceAdd(sum), ReduceMax(max_abs), ReduceAdd(square_sum)};
}

}  // namespace
}  // namespace lanewise::simd
