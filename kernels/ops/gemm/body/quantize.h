// Into and out of the int8 product.
#pragma once

#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline RowScale QuantizeRow(const float* x, int64_t width, int8_t* digits) {
  const F32 zero = Splat(0.0F);
  F32 max_abs = zero;
  F32 poison = zero;  // Stays zero unless a value is NaN or infinite.
  for (int64_t k = 0; k < width; k += kLanes) {
    max_abs = Max(max_abs, Abs(Load(x + k)));
    poison = MulAdd(Load(x + k), zero, poison);
  }
  if (ReduceAdd(poison) != 0) {
    __builtin_memset(digits, 0, width);
    return {__builtin_nanf(""), 0};
  }
  // A subnormal step would be too coarse to keep the digits within 127.
  const float exact_step = ReduceMax(max_abs) / 127;
  const float step = exact_step < 0x1p-126F ? 0x1p-126F : exact_step;
  const F32 inverse = Splat(1 / step);
  I32 sum = ZeroI32();
  for (int64_t k = 0; k < width; k += kLanes) {
    const I32 digit = RoundToI32(Mul(Load(x + k), inverse));
    Store(digit, digits + k);
    sum = Add(sum, digit);
  }
  return {step, ReduceAdd(sum)};
}

inline void Dequantize(const int32_t* dots, RowScale row, const float* steps, const float* bias,
                       int64_t columns, float* sums) {
  for (int64_t n = 0; n < columns; n += kLanes) {
    const F32 dot = ToF32(Add(Load(dots + n), Splat(-kWeightOffset * row.sum)));
    Store(MulAdd(Mul(dot, Load(steps + n)), Splat(row.step), Load(bias + n)), sums + n);
  }
}

}  // namespace
}  // namespace lanewise::simd
