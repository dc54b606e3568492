// One row times a matrix b whose rows run along k. No value of b is used twice, so it goes straight
// from a transposing load into its multiply-add.
//
// A chain waits for each of its multiply-adds, so several vectors of b's rows go at once. Rows that
// lie a multiple of 2 KiB apart share sets of the L1 cache and would evict each other. There, each
// vector of rows is skewed: it runs a little further along k than the one before it.
#pragma once

#include "kernels/ops/matmul/body/transposed.h"

namespace lanewise::simd {
namespace {

inline constexpr int64_t kSkewFloats = 64;

// A range of k. Its length is a multiple of 16, and all three sizes are in floats.
struct SkewedRange {
  const float* a;
  const float* b;
  int64_t b_stride;
  int64_t length;
  int64_t skew;
};

// Adds the range's products to `sums`, which is [kVectors][kLanes].
template <int kVectors>
LANEWISE_HOT_LOOP void AddSkewed(const SkewedRange range, NextRows& requested, float* sums) {
  NextRows next = requested;
  F32 sum[kVectors];
  Unroll<kVectors>([&](auto v) { sum[v] = Load(sums + v * kLanes); });
  for (int64_t k = 0; k < range.length; k += kStrip) {
    Unroll<kVectors>([&](auto v) {
      next.Request();
      const float* const a = Opaque(range.a + k + v * range.skew);
      // With these pointers hidden from it, the compiler keeps no table of offsets on the stack.
      const float* rows[kLanes];
      rows[0] = Opaque(range.b + k + v * (kLanes * range.b_stride + range.skew));
      Unroll<kLanes - 1>([&](auto i) { rows[i + 1] = Opaque(rows[i] + range.b_stride); });
      Unroll<kStrip / kFactors>([&](auto quad) {
        F32 columns[kFactors];
        LoadColumns([&](int i) { return rows[i] + quad * kFactors; }, columns);
        const Factors factors = LoadFactors(a + quad * kFactors);
        Unroll<kFactors>([&](auto j) { sum[v] = MulAdd(columns[j], At<j>(factors), sum[v]); });
      });
    });
  }
  Unroll<kVectors>([&](auto v) { Store(sum[v], sums + v * kLanes); });
  requested = next;
}

// Computes the first 16 outputs.
inline void MultiplyOneStrip(const FewRowsArgs& args) {
  alignas(64) float sums[kParts][kLanes] = {};
  const int64_t stride = args.b_stride;
  const float* const b = args.b;
  NextRows next = RowsAfter(b, kStrip, stride);
  const int64_t whole = args.depth / kStrip * kStrip;
  const int64_t skew = stride % kLeastAlignedStride == 0 ? kSkewFloats : 0;
  const int64_t together = whole - (kParts - 1) * skew;
  const auto range = [&](int vector, int64_t begin, int64_t end) {
    return SkewedRange{args.a + begin, b + vector * (kLanes * stride) + begin, stride, end - begin,
                       skew};
  };
  for (int v = 1; v < kParts && skew > 0; ++v) AddSkewed<1>(range(v, 0, v * skew), next, sums[v]);
  AddSkewed<kParts>(range(0, 0, together), next, sums[0]);
  for (int v = 0; v + 1 < kParts && skew > 0; ++v)
    AddSkewed<1>(range(v, together + v * skew, whole), next, sums[v]);
  for (int v = 0; v < kParts; ++v) {
    if (const int64_t rest = args.depth - whole; rest > 0) {
      alignas(64) float last[kStrip * kLanes];
      TransposeRows(range(v, whole, whole).b, stride, Constant<kLanes>{}, rest, next, last);
      F32 sum = Load(sums[v]);
      for (int64_t k = 0; k < rest; ++k)
        sum = MulAdd(Load(last + k * kLanes), Splat(args.a[whole + k]), sum);
      Store(sum, sums[v]);
    }
    WriteSums(args, sums[v], 0, v * kLanes, kLanes);
  }
}

inline void ByTransposedB(const FewRowsArgs& args) {
  FewRowsArgs rest = args;
  for (; args.rows == 1 && rest.columns >= kStrip; rest.columns -= kStrip) {
    MultiplyOneStrip(rest);
    rest.b += kStrip * args.b_stride;
    rest.y += kStrip * args.y_column_stride;
  }
  if (rest.columns > 0) ByPatches(rest);
}

}  // namespace
}  // namespace lanewise::simd
