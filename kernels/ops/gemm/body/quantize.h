// Quantises rows for the int8 product, and turns its sums back into floats.
#pragma once

#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/ops/shared/lanes.h"

namespace lanewise::simd {
namespace {

// The size of the row's `rank`-th largest value, rounded down to four significant bits. Positive
// floats are in the order of their bits, so those are found one at a time, from the top.
LANEWISE_HOT_LOOP inline float CoarseSizeAt(const float* x, int64_t width, int64_t rank) {
  constexpr int32_t kSizeBits = 0x7FFFFFFF;
  constexpr int32_t kLowestBit = 1 << 20;
  const auto* const bits = reinterpret_cast<const int32_t*>(x);
  int32_t found = 0;
  for (int32_t bit = 1 << 30; bit >= kLowestBit; bit /= 2) {
    const Vec<int32_t> just_below = Repeat((found | bit) - 1);
    Vec<int32_t> counts[kParts] = {};
    for (int64_t k = 0; k < width; k += kStrip) {
      // A comparison gives -1 where it holds.
      Unroll<kParts>([&](auto part) {
        counts[part] -= (LoadLanes(bits + k + part * kLanes) & kSizeBits) > just_below;
      });
    }
    Unroll<kParts - 1>([&](auto part) { counts[0] += counts[part + 1]; });
    if (ReduceAdd(__builtin_bit_cast(I32, counts[0])) >= rank) found |= bit;
  }
  return __builtin_bit_cast(float, found);
}

inline int64_t TakeOutliers(float* x, int64_t width, Outlier* outliers) {
  // Values just above the others would cost time and gain little. The floor keeps the count within
  // its bound where the sizes are subnormal. In a row with many NaNs the bound is NaN, and the
  // limit must stay so, since no value is then an outlier.
  const float bound = 1.5F * CoarseSizeAt(x, width, MostOutliers(width) + 1);
  const float limit = bound < 0x1p-126F ? 0x1p-126F : bound;
  int64_t count = 0;
  for (int64_t first = 0; first < width; first += kLanes) {
    for (uint32_t lanes = MaskAtLeast(Abs(Load(x + first)), Splat(limit)); lanes != 0;
         lanes &= lanes - 1) {
      const int64_t k = first + __builtin_ctz(lanes);
      if (__builtin_fabsf(x[k]) == __builtin_inff()) continue;  // It must spoil the whole row.
      outliers[count++] = {x[k], static_cast<int32_t>(k)};
      x[k] = 0;
    }
  }
  return count;
}

// Several strips go together, since each sum waits for the outlier before.
template <int kStrips>
LANEWISE_INLINE void AddOutliersToStrips(const OutlierArgs& args, int64_t first_strip) {
  constexpr uint32_t kOffsets = 0x01010101U * kWeightOffset;
  constexpr int kVectors = kStrips * kParts;
  const float* const quanta = args.quanta + first_strip * kStrip;
  float* const out = args.sums + first_strip * kStrip;
  F32 sums[kVectors];
  Unroll<kVectors>([&](auto v) { sums[v] = Load(out + v * kLanes); });
  for (const Outlier* outlier = args.outliers; outlier != args.outliers + args.count; ++outlier) {
    const auto column = static_cast<uint32_t>(outlier->column);
    // The column's byte goes to the top of each lane, and comes down again with its sign.
    const Vec<uint32_t> shift = Repeat(24 - column % 4 * 8);
    const F32 value = Splat(outlier->value);
    Unroll<kVectors>([&](auto v) {
      const auto* const quads = reinterpret_cast<const uint32_t*>(
          args.weights + (first_strip + v / kParts) * args.strip_bytes);
      const Vec<uint32_t> top =
          (LoadLanes(quads + column / 4 * kStrip + v % kParts * kLanes) ^ kOffsets) << shift;
      const F32 weight = ToF32(__builtin_bit_cast(I32, Vec<int32_t>(top) >> 24));
      sums[v] = MulAdd(Mul(weight, Load(quanta + v * kLanes)), value, sums[v]);
    });
  }
  Unroll<kVectors>([&](auto v) { Store(sums[v], out + v * kLanes); });
}

LANEWISE_HOT_LOOP inline void AddOutliers(const OutlierArgs& given) {
  const OutlierArgs args = given;
  constexpr int kTogether = Most(4 / kParts, 1);
  int64_t strip = 0;
  for (; strip + kTogether <= args.strips; strip += kTogether)
    AddOutliersToStrips<kTogether>(args, strip);
  for (; strip < args.strips; ++strip) AddOutliersToStrips<1>(args, strip);
}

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
  // A subnormal quantum would be too coarse to keep the digits within 127.
  const float exact_quantum = ReduceMax(max_abs) / 127;
  const float quantum = exact_quantum < 0x1p-126F ? 0x1p-126F : exact_quantum;
  const F32 inverse = Splat(1 / quantum);
  I32 sum = ZeroI32();
  for (int64_t k = 0; k < width; k += kLanes) {
    const I32 digit = RoundToI32(Mul(Load(x + k), inverse));
    Store(digit, digits + k);
    sum = Add(sum, digit);
  }
  return {quantum, ReduceAdd(sum)};
}

inline void Dequantize(const int32_t* dots, RowScale row, const float* quanta, const float* bias,
                       int64_t columns, float* sums) {
  for (int64_t n = 0; n < columns; n += kLanes) {
    const F32 dot = ToF32(Add(Load(dots + n), Splat(-kWeightOffset * row.sum)));
    Store(MulAdd(Mul(dot, Load(quanta + n)), Splat(row.quantum), Load(bias + n)), sums + n);
  }
}

}  // namespace
}  // namespace lanewise::simd
