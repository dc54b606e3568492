// Layer norm and RMS norm. A row is read three times at most, from the L1 cache after the first.
#pragma once

#include "kernels/ops/values/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Column k feeds sum k % 64 by feed(sum, value), so that the chains are short. Those are joined as
// (0 + 1) + (2 + 3) into the 16 logical lanes. A `padding` value must leave a sum as it is.
template <typename Feed>
LANEWISE_INLINE float SumAcross(const float* x, int64_t columns, float padding, const Feed& feed) {
  constexpr int kVectors = 4 * kParts;
  constexpr int64_t kSpan = kVectors * kLanes;
  const int64_t whole = columns / kSpan * kSpan;
  float last[kSpan];
  if (whole < columns) {
    Unroll<kVectors>([&](auto v) { Store(Splat(padding), last + v * kLanes); });
    CopyFew<kSpan>(x + whole, columns - whole, last);
  }
  F32 sums[kVectors];
  Unroll<kVectors>([&](auto v) { sums[v] = Splat(0.0F); });
  for (int64_t k = 0; k < columns; k += kSpan) {
    const float* from = k < whole ? x + k : last;
    Unroll<kVectors>([&](auto v) { sums[v] = feed(sums[v], Load(from + v * kLanes)); });
  }
  F32 parts[kParts];
  Unroll<kParts>([&](auto p) {
    parts[p] = Add(Add(sums[p], sums[kParts + p]), Add(sums[2 * kParts + p], sums[3 * kParts + p]));
  });
  return ReduceAddParts(parts);
}

LANEWISE_HOT_LOOP inline void Normalize(const NormalizeArgs& given) {
  const NormalizeArgs args = given;
  const auto count = static_cast<float>(args.columns);
  for (int64_t row = 0; row < args.rows; ++row) {
    const float* x = args.x + row * args.x_stride;
    float* y = args.y + row * args.y_stride;
    const auto add = [](F32 sum, F32 value) { return Add(sum, value); };
    const float mean = args.centred ? SumAcross(x, args.columns, 0, add) / count : 0;
    const F32 centre = Splat(mean);
    const float squares = SumAcross(x, args.columns, mean, [&](F32 sum, F32 value) {
      return MulAdd(Sub(value, centre), Sub(value, centre), sum);
    });
    const F32 inverse = Splat(1 / __builtin_sqrtf(squares / count + args.epsilon));
    AcrossRow(args.columns, [&](int64_t at, auto some) {
      F32 value = Mul(Sub(LoadSome(x + at, some), centre), inverse);
      if (args.weight != nullptr) value = Mul(value, LoadSome(args.weight + at, some));
      if (args.bias != nullptr) value = Add(value, LoadSome(args.bias + at, some));
      StoreSome(value, y + at, some);
    });
  }
}

}  // namespace
}  // namespace lanewise::simd
