// Few rows times a matrix b whose rows run along k. Each output is one chain of multiply-adds, so a
// lane takes a row of b. A patch of b is transposed into the L1 cache, and multiplied from there.
#pragma once

#include "kernels/ops/matmul/body/few_rows.h"

namespace lanewise::simd {
namespace {

inline constexpr int64_t kPatchDepth = 128;
// A patch's width. With four rows of a, that gives enough chains to keep the multipliers busy.
inline constexpr int kPatchVectors = Most(kParts, 2);
inline constexpr int kPatchRows = 4;

// The rows of b that will be read next. They lie end to end, and are requested from memory in four
// streams, since the hardware follows many short rows poorly.
struct NextRows {
  // Requests as many bytes as kLanes rows have in 16 values of k.
  LANEWISE_INLINE void Request() {
    Unroll<kLanes / 4>([&](auto /*line*/) {
      Unroll<4>([&](auto stream) { PrefetchToL2(at, stream * stream_bytes); });
      at = Opaque(at + kStrip);
    });
  }

  const float* at;
  int64_t stream_bytes;
};

// The rows that follow the `count` rows which start at `b`.
LANEWISE_INLINE NextRows RowsAfter(const float* b, int64_t count, int64_t stride) {
  return {b + count * stride, count * stride * int64_t{sizeof(float)} / 4};
}

// Transposes `depth` values from each of `rows` rows of b into `out`, which is [depth][kLanes].
// Any further lanes repeat the last row.
template <typename Count>
LANEWISE_HOT_LOOP void TransposeRows(const float* b, int64_t stride, Count rows, int64_t depth,
                                     NextRows& next, float* out) {
  const auto quad = [&] {
    F32 columns[4];
    LoadColumns([&](int i) { return b + Least(i, rows - 1) * stride; }, columns);
    Unroll<4>([&](auto j) { Store(columns[j], out + j * kLanes); });
    b = Opaque(b + 4);
    out += 4 * kLanes;
  };
  for (; depth >= kStrip; depth -= kStrip) {
    next.Request();
    Unroll<4>([&](auto /*quad*/) { quad(); });
  }
  for (; depth >= 4; depth -= 4) quad();
  for (int64_t k = 0; k < depth; ++k) {
    for (int i = 0; i < kLanes; ++i) out[k * kLanes + i] = b[Least(i, rows - 1) * stride + k];
  }
}

// Adds kRows rows of a times a patch to `sums`, which is [kRows][kPatchVectors][kLanes].
template <int kRows>
LANEWISE_HOT_LOOP void AddPatch(const float* a, int64_t a_stride, const float* patch, int64_t depth,
                                float* sums) {
  constexpr int kVectors = kPatchVectors;
  F32 sum[kRows][kVectors];
  Unroll<kRows * kVectors>(
      [&](auto n) { sum[n / kVectors][n % kVectors] = Load(sums + n * kLanes); });
  const auto add = [&](int k, const auto& factor) {
    F32 b[kVectors];
    Unroll<kVectors>([&](auto v) { b[v] = Load(patch + (v * kPatchDepth + k) * kLanes); });
    Unroll<kRows>([&](auto r) {
      const auto value = factor(r);
      Unroll<kVectors>([&](auto v) { sum[r][v] = MulAdd(b[v], value, sum[r][v]); });
    });
  };
  for (; depth >= kFactors;
       depth -= kFactors, a = Opaque(a + kFactors), patch += kFactors * kLanes) {
    Factors factors[kRows];
    Unroll<kRows>([&](auto r) { factors[r] = LoadFactors(a + r * a_stride); });
    Unroll<kFactors>([&](auto k) { add(k, [&](int r) { return At<k>(factors[r]); }); });
  }
  for (int k = 0; k < depth; ++k) add(k, [&](int r) { return Splat(a[r * a_stride + k]); });
  Unroll<kRows * kVectors>(
      [&](auto n) { Store(sum[n / kVectors][n % kVectors], sums + n * kLanes); });
}

inline void ByPatches(const FewRowsArgs& args) {
  constexpr int64_t kColumns = int64_t{kPatchVectors} * kLanes;
  alignas(64) float patch[kPatchVectors][kPatchDepth * kLanes] = {};
  for (int64_t first = 0; first < args.columns; first += kColumns) {
    alignas(64) float sums[kMostRowsByTransposedB][kColumns];
    __builtin_memset(sums, 0, args.rows * sizeof(sums[0]));
    const int64_t columns = Least(kColumns, args.columns - first);
    const float* const b = args.b + first * args.b_stride;
    NextRows next = RowsAfter(b, kColumns, args.b_stride);
    for (int64_t k = 0; k < args.depth; k += kPatchDepth) {
      const int64_t depth = Least(kPatchDepth, args.depth - k);
      AcrossRow(columns, [&](int64_t column, auto count) {
        TransposeRows(b + column * args.b_stride + k, args.b_stride, count, depth, next,
                      patch[column / kLanes]);
      });
      for (int row = 0; row < args.rows; row += kPatchRows) {
        WithConstant<kPatchRows>(Least(kPatchRows, args.rows - row), [&](auto rows) {
          AddPatch<rows>(args.a + row * args.depth + k, args.depth, patch[0], depth, sums[row]);
        });
      }
    }
    for (int row = 0; row < args.rows; ++row) {
      for (int64_t at = 0; at < columns; at += kLanes)
        WriteSums(args, sums[row] + at, row, first + at, Least(columns - at, kLanes));
    }
  }
}

}  // namespace
}  // namespace lanewise::simd
