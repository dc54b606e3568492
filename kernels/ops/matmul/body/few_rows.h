// Few rows times a matrix b whose rows run along the outputs. b is read once, where it lies. The
// multiply loops take only whole vectors, so the ragged ends of b's rows go through a padded copy.
#pragma once

#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/ops/matmul/kernel_table.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

inline constexpr int64_t kAheadFloats = 128;
inline constexpr int64_t kLeastAlignedStride = 512;

// Rows of whole vectors. `next` is how far on the row lies that is read next in each one's place.
struct Rows {
  // How far ahead to prefetch from `at`.
  LANEWISE_INLINE int64_t AheadBytes(int64_t at) const {
    const int64_t ahead = Least(kAheadFloats, length);
    return (at + ahead < length ? ahead : ahead - length + next) * sizeof(float);
  }

  const float* values;
  int64_t stride;
  int64_t length;
  int64_t next;
};

// Calls body(first, count) on up to three parts of a row: a short start that aligns the rest, whole
// vectors, and a short end. Rows a power of two apart share a cache set, so a line that two loads
// straddle may be fetched twice. Rows that lie close spread over the sets, and need no aligning.
template <typename Body>
LANEWISE_INLINE void InParts(const float* row, int64_t length, int64_t stride, const Body& body) {
  const bool aligns = length >= 8 * kLanes && stride >= kLeastAlignedStride;
  const int64_t start =
      aligns ? -reinterpret_cast<uintptr_t>(row) % kVectorBytes / sizeof(float) : 0;
  const int64_t ends[] = {0, start, length - (length - start) % kLanes, length};
  for (int i = 0; i < 3; ++i) {
    if (ends[i] < ends[i + 1]) body(ends[i], ends[i + 1] - ends[i]);
  }
}

// `part` if it is whole vectors, or else a copy of its `rows` rows in `room`, padded with zeros.
LANEWISE_HOT_LOOP inline Rows Padded(const Rows& part, int64_t rows, float* room) {
  if (part.length >= kLanes) return part;
  for (int64_t i = 0; i < rows; ++i)
    Store(LoadSome(part.values + i * part.stride, part.length), room + i * kLanes);
  return {room, kLanes, kLanes, 0};
}

LANEWISE_INLINE void WriteSums(const FewRowsArgs& args, const float* sums, int row, int64_t column,
                               int64_t count) {
  // The packed product pads k with zeros, which turns a sum of -0 into +0.
  const F32 padded = Add(Load(sums), Splat(args.depth % kStrip != 0 ? 0.0F : -0.0F));
  float* const y = args.y + row * args.y_stride + column * args.y_column_stride;
  if (args.y_column_stride == 1) return StoreSome(padded, y, count);
  float each[kLanes];
  Store(padded, each);
  for (int64_t i = 0; i < count; ++i) y[i * args.y_column_stride] = each[i];
}

// Adds kRowsOfB rows of b, times `factors`, [rows][kRowsOfB]. `sums` is [b's
// vectors][rows][kLanes].
template <int kRowsOfB>
LANEWISE_HOT_LOOP void AddRowsOfB(const Rows b, const float* __restrict factors, int rows,
                                  float* __restrict sums) {
  const auto step = [&](int64_t at, auto vectors) {
    const int64_t ahead = b.AheadBytes(at);
    F32 weights[kRowsOfB][int{vectors}];
    Unroll<kRowsOfB * vectors>([&](auto n) {
      const float* from = b.values + n / vectors * b.stride + at + n % vectors * kLanes;
      if ((at & (kStrip - 1)) == 0) PrefetchToL1(from, ahead);
      weights[n / vectors][n % vectors] = LoadedOnce(Load(from));
    });
    // Several vectors go at once, since each multiply-add waits for the one before it in its chain.
    const auto add = [&](int first, auto together) {
      const auto place = [&](int n) {
        return sums + at * rows + (n % vectors * rows + first + n / vectors) * kLanes;
      };
      F32 sum[together * vectors];
      Unroll<together * vectors>([&](auto n) { sum[n] = Load(place(n)); });
      if constexpr (kFactorsTakeARegister && kRowsOfB % kFactors == 0) {
        constexpr int kRows = decltype(together)::value;
        Factors held[kRows];
        Unroll<kRowsOfB * together>([&](auto n) {
          constexpr int kRow = decltype(n)::value % kRows;
          constexpr int kStep = decltype(n)::value / kRows;
          if (kStep % kFactors == 0)
            held[kRow] = LoadFactors(factors + (first + kRow) * kRowsOfB + kStep);
          F32* const of_row = sum + kRow * vectors;
          Unroll<vectors>([&](auto v) {
            of_row[v] = MulAdd(weights[kStep][v], At<kStep % kFactors>(held[kRow]), of_row[v]);
          });
        });
      } else {
        Unroll<kRowsOfB * together>([&](auto n) {
          const F32 factor = Splat(factors[(first + n % together) * kRowsOfB + n / together]);
          F32* const of_row = sum + n % together * vectors;
          Unroll<vectors>(
              [&](auto v) { of_row[v] = MulAdd(weights[n / together][v], factor, of_row[v]); });
        });
      }
      Unroll<together * vectors>([&](auto n) { Store(sum[n], place(n)); });
    };
    int row = 0;
    for (; row + 4 <= rows; row += 4) add(row, Constant<4>{});
    for (; row < rows; ++row) add(row, Constant<1>{});
  };
  constexpr int kVectors = kRegisters > 16 ? 2 : 1;
  constexpr int64_t kWide = int64_t{kVectors} * kLanes;
  int64_t at = 0;
  for (; at + kWide <= b.length; at += kWide) step(at, Constant<kVectors>{});
  if constexpr (kWide > kLanes) {
    for (; at < b.length; at += kLanes) step(at, Constant<1>{});
  }
}

// AddRowsOfB for a single row of a, whose factors all stay in registers.
template <int kRowsOfB>
LANEWISE_HOT_LOOP void AddRowsOfBToOne(const Rows b, const float* __restrict factors,
                                       float* __restrict sums) {
  F32 held[kRowsOfB];
  Unroll<kRowsOfB>([&](auto k) { held[k] = Splat(factors[k]); });
  const auto step = [&](int64_t at, auto vectors) {
    const int64_t ahead = b.AheadBytes(at);
    F32 sum[int{vectors}];
    Unroll<vectors>([&](auto v) { sum[v] = Load(sums + at + v * kLanes); });
    const float* from = b.values + at;
    Unroll<kRowsOfB>([&](auto k) {
      PrefetchToL2(from, ahead);
      Unroll<vectors>([&](auto v) { sum[v] = MulAdd(Load(from + v * kLanes), held[k], sum[v]); });
      from = Opaque(from + b.stride);
    });
    Unroll<vectors>([&](auto v) { Store(sum[v], sums + at + v * kLanes); });
  };
  int64_t at = 0;
  for (; at + kStrip <= b.length; at += kStrip) step(at, Constant<kParts>{});
  for (; at < b.length; at += kLanes) step(at, Constant<1>{});
}

inline void ByB(const FewRowsArgs& args) {
  // The sums have room for one short vector at each end of a row.
  alignas(64) float sums[kMostSumsByB + 2 * kMostRowsByB * kLanes];
  __builtin_memset(sums, 0, (args.columns + 2 * kLanes) * args.rows * sizeof(float));
  const auto add = [&](int64_t k, auto steps) {
    float factors[kMostRowsByB][steps];  // Copied, since a's rows may share a cache set.
    for (int row = 0; row < args.rows; ++row)
      __builtin_memcpy(factors[row], args.a + row * args.depth + k, sizeof(factors[row]));
    float* next = sums;
    InParts(args.b, args.columns, args.b_stride, [&](int64_t first, int64_t count) {
      alignas(64) float room[steps * kLanes];
      const Rows b =
          Padded({args.b + k * args.b_stride + first, args.b_stride, count, steps * args.b_stride},
                 steps, room);
      if (args.rows == 1) {
        AddRowsOfBToOne<steps>(b, &factors[0][0], next);
      } else {
        AddRowsOfB<steps>(b, &factors[0][0], args.rows, next);
      }
      next += b.length * args.rows;
    });
  };
  constexpr int kRowsOfB = 8;
  int64_t k = 0;
  for (; k + kRowsOfB <= args.depth; k += kRowsOfB) add(k, Constant<kRowsOfB>{});
  for (; k < args.depth; ++k) add(k, Constant<1>{});
  const float* next = sums;
  InParts(args.b, args.columns, args.b_stride, [&](int64_t first, int64_t count) {
    for (int64_t at = 0; at < count; at += kLanes) {
      for (int row = 0; row < args.rows; ++row, next += kLanes)
        WriteSums(args, next, row, first + at, Least(count - at, kLanes));
    }
  });
}

}  // namespace
}  // namespace lanewise::simd
