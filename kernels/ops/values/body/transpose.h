// Transposing, with a change of float type on the way.
#pragma once

#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Calls body(Constant<count>) if `count` is a power of two below kLanes.
template <int kCount = kLanes / 2, typename Body>
LANEWISE_INLINE bool WithPowerOfTwo(int64_t count, const Body& body) {
  if (count == kCount) {
    body(Constant<kCount>{});
    return true;
  }
  if constexpr (kCount > 1) return WithPowerOfTwo<kCount / 2>(count, body);
  return false;
}

// From contiguous [length][kFew] to kFew rows. Each round of Unzip sorts by one bit of the column.
template <int kFew, typename From, typename To>
LANEWISE_INLINE void Deal(const From* in, int64_t length, To* out, int64_t out_stride) {
  for (int64_t next = 0; next < length; next += kLanes) {
    const int64_t at = Least(next, length - kLanes);
    F32 v[kFew];
    Unroll<kFew>([&](auto i) { v[i] = Load(in + at * kFew + i * kLanes); });
    Unroll<__builtin_ctz(kFew)>([&](auto /*round*/) {
      F32 pairs[(kFew + 1) / 2][2];
      Unroll<kFew>([&](auto i) { pairs[i / 2][i % 2] = v[i]; });
      Unroll<kFew / 2>([&](auto i) {
        Unzip(pairs[i]);
        v[i] = pairs[i][0];
        v[i + kFew / 2] = pairs[i][1];
      });
    });
    Unroll<kFew>([&](auto i) { Store(v[i], out + i * out_stride + at); });
  }
}

// Undoes Deal.
template <int kFew, typename From, typename To>
LANEWISE_INLINE void Collate(const From* in, int64_t in_stride, int64_t length, To* out) {
  for (int64_t next = 0; next < length; next += kLanes) {
    const int64_t at = Least(next, length - kLanes);
    F32 v[kFew];
    Unroll<kFew>([&](auto i) { v[i] = Load(in + i * in_stride + at); });
    Unroll<__builtin_ctz(kFew)>([&](auto /*round*/) {
      F32 pairs[(kFew + 1) / 2][2];
      Unroll<kFew / 2>([&](auto i) {
        pairs[i][0] = v[i];
        pairs[i][1] = v[i + kFew / 2];
        Zip(pairs[i]);
      });
      Unroll<kFew>([&](auto i) { v[i] = pairs[i / 2][i % 2]; });
    });
    Unroll<kFew>([&](auto i) { Store(v[i], out + at * kFew + i * kLanes); });
  }
}

template <typename From, typename To>
LANEWISE_HOT_LOOP void TransposeAs(const From* in, int64_t in_stride, int64_t rows, int64_t columns,
                                   To* out, int64_t out_stride) {
  if (rows < kLanes || columns < kLanes) {
    if (rows >= kLanes && in_stride == columns &&
        WithPowerOfTwo(columns, [&](auto n) { Deal<n>(in, rows, out, out_stride); }))
      return;
    if (columns >= kLanes && out_stride == rows &&
        WithPowerOfTwo(rows, [&](auto n) { Collate<n>(in, in_stride, columns, out); }))
      return;
    const auto move = [&](int64_t i, int64_t j) {
      Narrow(Widen(in[i * in_stride + j]), out[j * out_stride + i]);
    };
    // The long side makes the inner loop.
    for (int64_t few = 0; few < Least(rows, columns); ++few) {
      for (int64_t j = 0; rows < columns && j < columns; ++j) move(few, j);
      for (int64_t i = 0; rows >= columns && i < rows; ++i) move(i, few);
    }
    return;
  }
  // A ragged last tile steps back, and writes some values again.
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      const int64_t i = Least(row, rows - kLanes);
      const int64_t j = Least(column, columns - kLanes);
      F32 tile[kLanes];
      const From* source = in + i * in_stride + j;
      Unroll<kLanes>([&](auto n) { tile[n] = Load(source + n * in_stride); });
      To* target = out + j * out_stride + i;
      // The hardware's prefetcher cannot follow so many output rows at once.
      if (rows > 4 * kLanes)
        Unroll<kLanes>([&](auto n) { PrefetchToL1(target + n * out_stride, 192); });
      Transpose(tile);
      Unroll<kLanes>([&](auto n) { Store(tile[n], target + n * out_stride); });
    }
  }
}

}  // namespace
}  // namespace lanewise::simd
