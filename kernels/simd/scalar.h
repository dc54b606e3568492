// The vocabulary in plain C++. This header is also its definition. No pointer needs alignment
// beyond that of its element type.
#pragma once

#include <cstdint>

#include "kernels/base/half.h"
#include "kernels/simd/inline.h"

namespace lanewise::simd {
namespace {

inline constexpr int kLanes = 4;  // 32-bit lanes in a vector. At least 4 on every set.
inline constexpr int kRegisters = 16;
// How many vectors must share a broadcast value for multiplies, not loads, to set the pace.
inline constexpr int kVectorsPerBroadcast = 1;

struct F32 {
  float lane[kLanes];
};
struct I32 {
  int32_t lane[kLanes];
};
struct Bytes {
  uint8_t byte[4 * kLanes];
};

template <typename Vector, typename Function>
LANEWISE_INLINE Vector EachLane(const Function& function) {
  Vector result;
  for (int i = 0; i < kLanes; ++i) result.lane[i] = function(i);
  return result;
}

// Floats. Min and Max may return either zero, and anything if they meet a NaN.

LANEWISE_INLINE F32 Splat(float value) {
  return EachLane<F32>([&](int) { return value; });
}
template <typename T>  // float, F16 or BF16.
LANEWISE_INLINE F32 Load(const T* from) {
  return EachLane<F32>([&](int i) { return Widen(from[i]); });
}
template <typename T>  // float, F16 or BF16.
LANEWISE_INLINE void Store(F32 v, T* to) {
  for (int i = 0; i < kLanes; ++i) Narrow(v.lane[i], to[i]);
}
// Half 0 or 1 of each of kLanes pairs.
template <int kHalf>
LANEWISE_INLINE F32 LoadFromPairs(const BF16* from) {
  return EachLane<F32>([&](int i) { return Widen(from[2 * i + kHalf]); });
}
LANEWISE_INLINE void Transpose(F32 (&rows)[kLanes]) {
  for (int i = 0; i < kLanes; ++i) {
    for (int j = 0; j < i; ++j) {
      const float kept = rows[i].lane[j];
      rows[i].lane[j] = rows[j].lane[i];
      rows[j].lane[i] = kept;
    }
  }
}
// Transposes as it loads: lane i of columns[j] is row(i)[j]. `row` takes an int, and gives a
// pointer.
template <typename Row>
LANEWISE_INLINE void LoadColumns(const Row& row, F32 (&columns)[4]) {
  for (int j = 0; j < 4; ++j) columns[j] = EachLane<F32>([&](int i) { return row(i)[j]; });
}
// Of the 2 * kLanes values in `pair`, the even ones go to its first vector and the odd to its
// second.
LANEWISE_INLINE void Unzip(F32 (&pair)[2]) {
  const F32 from[2] = {pair[0], pair[1]};
  for (int i = 0; i < 2 * kLanes; ++i) pair[i % 2].lane[i / 2] = from[i / kLanes].lane[i % kLanes];
}
// Undoes Unzip.
LANEWISE_INLINE void Zip(F32 (&pair)[2]) {
  const F32 from[2] = {pair[0], pair[1]};
  for (int i = 0; i < 2 * kLanes; ++i) pair[i / kLanes].lane[i % kLanes] = from[i % 2].lane[i / 2];
}
LANEWISE_INLINE F32 Sub(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] - b.lane[i]; });
}
LANEWISE_INLINE F32 Div(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] / b.lane[i]; });
}
// a < b ? then : otherwise, so NaN takes `otherwise`.
LANEWISE_INLINE F32 IfLess(F32 a, F32 b, F32 then, F32 otherwise) {
  return EachLane<F32>(
      [&](int i) { return a.lane[i] < b.lane[i] ? then.lane[i] : otherwise.lane[i]; });
}
LANEWISE_INLINE F32 Add(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] + b.lane[i]; });
}
LANEWISE_INLINE F32 Mul(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] * b.lane[i]; });
}
// a * b + c, rounded once.
LANEWISE_INLINE F32 MulAdd(F32 a, F32 b, F32 c) {
  return EachLane<F32>([&](int i) { return __builtin_fmaf(a.lane[i], b.lane[i], c.lane[i]); });
}
LANEWISE_INLINE F32 Abs(F32 v) {
  return EachLane<F32>([&](int i) { return __builtin_fabsf(v.lane[i]); });
}
LANEWISE_INLINE F32 Max(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i]; });
}
LANEWISE_INLINE F32 Min(F32 a, F32 b) {
  return EachLane<F32>([&](int i) { return a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i]; });
}
// Adds the upper half of the lanes to the lower half until one is left.
LANEWISE_INLINE float ReduceAdd(F32 v) { return (v.lane[0] + v.lane[2]) + (v.lane[1] + v.lane[3]); }
LANEWISE_INLINE float ReduceMax(F32 v) {
  float most = v.lane[0];
  for (const float value : v.lane) most = value > most ? value : most;
  return most;
}
// Bit i is set where a >= b in lane i.
LANEWISE_INLINE uint32_t MaskAtLeast(F32 a, F32 b) {
  uint32_t mask = 0;
  for (int i = 0; i < kLanes; ++i) mask |= a.lane[i] >= b.lane[i] ? 1U << i : 0;
  return mask;
}

// Integers. Add and ShiftLeft wrap, and no other result may overflow.

LANEWISE_INLINE I32 ZeroI32() { return {}; }
LANEWISE_INLINE I32 Splat(int32_t value) {
  return EachLane<I32>([&](int) { return value; });
}
LANEWISE_INLINE I32 Load(const int32_t* from) {
  return EachLane<I32>([&](int i) { return from[i]; });
}
LANEWISE_INLINE void Store(I32 v, int32_t* to) { __builtin_memcpy(to, &v, sizeof(v)); }
// Every lane must fit in int8.
LANEWISE_INLINE void Store(I32 v, int8_t* to) {
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<int8_t>(v.lane[i]);
}
LANEWISE_INLINE I32 Load(const uint8_t* from) {
  return EachLane<I32>([&](int i) { return from[i]; });
}
// Every lane must fit in uint8.
LANEWISE_INLINE void Store(I32 v, uint8_t* to) {
  for (int i = 0; i < kLanes; ++i) to[i] = static_cast<uint8_t>(v.lane[i]);
}
LANEWISE_INLINE I32 Add(I32 a, I32 b) {
  return EachLane<I32>([&](int i) { return static_cast<int32_t>(int64_t{a.lane[i]} + b.lane[i]); });
}
template <int kBits>
LANEWISE_INLINE I32 ShiftLeft(I32 v) {
  return EachLane<I32>([&](int i) { return v.lane[i] << kBits; });
}
LANEWISE_INLINE int32_t ReduceAdd(I32 v) { return v.lane[0] + v.lane[1] + v.lane[2] + v.lane[3]; }
LANEWISE_INLINE F32 ToF32(I32 v) {
  return EachLane<F32>([&](int i) { return static_cast<float>(v.lane[i]); });
}
// 2^n, for n from -126 to 127, and 0 for -127.
LANEWISE_INLINE F32 Pow2(I32 n) {
  return EachLane<F32>([&](int i) { return __builtin_bit_cast(float, (n.lane[i] + 127) << 23); });
}
// To nearest, ties to even.
LANEWISE_INLINE I32 RoundToI32(F32 v) {
  return EachLane<I32>([&](int i) { return static_cast<int32_t>(__builtin_rintf(v.lane[i])); });
}

// Bytes. The dot products take unsigned codes of at most 63 and signed values within +-127: four
// such products fit in 16 bits, so no instruction set saturates.

LANEWISE_INLINE Bytes LoadBytes(const void* from) {
  Bytes result;
  __builtin_memcpy(&result, from, sizeof(result));
  return result;
}
// Two 4-bit codes from each byte, the low one first.
LANEWISE_INLINE void Unpack4(Bytes packed, Bytes (&codes)[2]) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    codes[0].byte[i] = packed.byte[i] & 15;
    codes[1].byte[i] = packed.byte[i] >> 4;
  }
}
// Four 6-bit codes from each three bytes: their low six bits, then their top two, a's highest.
LANEWISE_INLINE void Unpack6(Bytes a, Bytes b, Bytes c, Bytes (&codes)[4]) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    codes[0].byte[i] = a.byte[i] & 63;
    codes[1].byte[i] = b.byte[i] & 63;
    codes[2].byte[i] = c.byte[i] & 63;
    codes[3].byte[i] = (a.byte[i] >> 6 << 4) | (b.byte[i] >> 6 << 2) | (c.byte[i] >> 6);
  }
}
// Lane i gains the dot product of its four codes with its four values.
LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    sums.lane[i / 4] += codes.byte[i] * static_cast<int8_t>(values.byte[i]);
  }
  return sums;
}
// Lane i gains the dot product of 16 codes, four from its lane of each vector, with values[0..15].
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  int16_t products[4 * kLanes] = {};
  for (int64_t quad = 0; quad < 4; ++quad) {
    int8_t repeated[4 * kLanes];
    for (int64_t i = 0; i < kLanes; ++i) __builtin_memcpy(repeated + 4 * i, values + 4 * quad, 4);
    for (int i = 0; i < 4 * kLanes; ++i) {
      products[i] = static_cast<int16_t>(products[i] + codes[quad].byte[i] * repeated[i]);
    }
  }
  for (int i = 0; i < 4 * kLanes; ++i) sums.lane[i / 4] += products[i];
  return sums;
}

// DotQuads for weights within +-127, which are stored with kWeightOffset added. The sums then hold
// kWeightOffset times the sum of the values too much. A set whose multiply adds pairs in 16 bits
// defines LANEWISE_SIMD_HAS_FLIPPED_DOT instead.
inline constexpr int kWeightOffset = 0;
LANEWISE_INLINE I32 DotWeightQuads(I32 sums, const Bytes (&weights)[4], const int8_t* values) {
  for (int quad = 0; quad < 4; ++quad) {
    for (int i = 0; i < 4 * kLanes; ++i) {
      sums.lane[i / 4] += static_cast<int8_t>(weights[quad].byte[i]) * values[4 * quad + i % 4];
    }
  }
  return sums;
}

// Whether byte products go straight into 32 bits, in one instruction.
inline constexpr bool kWideDots = false;

// DotLanes also takes any int8 values with any uint8 codes, if kByteOffset was first taken off the
// codes. With kNarrowPairs, the sum of products 0 and 1, and of 2 and 3, must fit in int16.
inline constexpr int kByteOffset = 0;
inline constexpr bool kNarrowPairs = false;
LANEWISE_INLINE Bytes LessOffset(Bytes codes) { return codes; }

// Four quads of values, for DotQuad: DotLanes with one of them in every lane.
using Quads = const int8_t*;
LANEWISE_INLINE Quads LoadQuads(const int8_t* from) { return from; }
template <int kQuad>
LANEWISE_INLINE I32 DotQuad(I32 sums, Bytes codes, Quads values) {
  for (int i = 0; i < 4 * kLanes; ++i)
    sums.lane[i / 4] += codes.byte[i] * values[4 * kQuad + i % 4];
  return sums;
}
// Lane i is quad which[i] of `table`.
LANEWISE_INLINE Bytes GatherQuads(const uint8_t* table, const uint8_t* which) {
  Bytes result;
  for (int64_t i = 0; i < kLanes; ++i)
    __builtin_memcpy(result.byte + 4 * i, table + int64_t{4} * which[i], 4);
  return result;
}

}  // namespace
}  // namespace lanewise::simd
