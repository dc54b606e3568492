// The vocabulary of scalar.h on AVX2 with FMA and F16C.
#pragma once

#include <cstdint>

#include "kernels/base/half.h"
#include "kernels/simd/inline.h"
#include "kernels/simd/x86_common.h"

namespace lanewise::simd {
namespace {

inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
inline constexpr int kVectorsPerBroadcast = 1;

using F32 = __m256;
using I32 = __m256i;
using Bytes = __m256i;

LANEWISE_INLINE __m128i LoadHalf(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
LANEWISE_INLINE Bytes LoadBytes(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

LANEWISE_INLINE F32 Splat(float value) { return _mm256_set1_ps(value); }
LANEWISE_INLINE F32 Load(const float* from) { return _mm256_loadu_ps(from); }
LANEWISE_INLINE F32 Load(const F16* from) { return _mm256_cvtph_ps(LoadHalf(from)); }
LANEWISE_INLINE F32 Load(const BF16* from) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(LoadHalf(from)), 16));
}
LANEWISE_INLINE void Store(F32 v, float* to) { _mm256_storeu_ps(to, v); }
template <int kHalf>
LANEWISE_INLINE F32 LoadFromPairs(const BF16* from) {
  I32 pairs = LoadBytes(from);
  if constexpr (kHalf == 0) return _mm256_castsi256_ps(_mm256_slli_epi32(pairs, 16));
  // The mask stays in memory. In a register it would push one of a full tile's sums to the stack.
  constexpr int64_t kTwo = ~int64_t{0xFFFF0000FFFF};
  static constexpr I32 kHighHalves = {kTwo, kTwo, kTwo, kTwo};
  asm("vpand (%1), %0, %0" : "+x"(pairs) : "r"(&kHighHalves));
  return _mm256_castsi256_ps(pairs);
}
LANEWISE_INLINE F32 Sub(F32 a, F32 b) { return _mm256_sub_ps(a, b); }
LANEWISE_INLINE F32 Div(F32 a, F32 b) { return _mm256_div_ps(a, b); }
LANEWISE_INLINE F32 IfLess(F32 a, F32 b, F32 then, F32 otherwise) {
  return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
LANEWISE_INLINE F32 Add(F32 a, F32 b) { return _mm256_add_ps(a, b); }
LANEWISE_INLINE F32 Mul(F32 a, F32 b) { return _mm256_mul_ps(a, b); }
LANEWISE_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
// Left to choose, GCC moves a tile's sums from register to register, and runs out of them.
#define LANEWISE_SIMD_HAS_ACCUMULATE
LANEWISE_INLINE void Accumulate(F32 a, F32 b, F32& sum) {
  F32 in_register = sum;
  asm("vfmadd231ps %2, %1, %0" : "+x"(in_register) : "x"(a), "x"(b));
  sum = in_register;
}
LANEWISE_INLINE F32 Abs(F32 v) { return _mm256_andnot_ps(Splat(-0.0F), v); }
LANEWISE_INLINE F32 Max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
LANEWISE_INLINE F32 Min(F32 a, F32 b) { return _mm256_min_ps(a, b); }
LANEWISE_INLINE uint32_t MaskAtLeast(F32 a, F32 b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}

LANEWISE_INLINE I32 ZeroI32() { return _mm256_setzero_si256(); }
LANEWISE_INLINE I32 Splat(int32_t value) { return _mm256_set1_epi32(value); }
LANEWISE_INLINE I32 Load(const int32_t* from) { return LoadBytes(from); }
LANEWISE_INLINE void Store(I32 v, int32_t* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), v);
}
LANEWISE_INLINE void Store(I32 v, int8_t* to) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
  _mm_storeu_si64(to, _mm_packs_epi16(words, words));
}
LANEWISE_INLINE I32 Add(I32 a, I32 b) { return _mm256_add_epi32(a, b); }
LANEWISE_INLINE I32 Load(const uint8_t* from) { return _mm256_cvtepu8_epi32(_mm_loadu_si64(from)); }
LANEWISE_INLINE void Store(I32 v, uint8_t* to) {
  const __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}
template <int kBits>
LANEWISE_INLINE I32 ShiftLeft(I32 v) {
  return _mm256_slli_epi32(v, kBits);
}
LANEWISE_INLINE F32 ToF32(I32 v) { return _mm256_cvtepi32_ps(v); }
LANEWISE_INLINE F32 Pow2(I32 n) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(Add(n, Splat(127)), 23));
}
LANEWISE_INLINE I32 RoundToI32(F32 v) { return _mm256_cvtps_epi32(v); }

LANEWISE_INLINE void Store(F32 v, F16* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
LANEWISE_INLINE void Store(F32 v, BF16* to) {
  const I32 bits = _mm256_castps_si256(v);
  const I32 rounded = Add(Add(bits, Splat(0x7FFF)), _mm256_srli_epi32(bits, 16) & Splat(1));
  const I32 nan = _mm256_castps_si256(_mm256_cmp_ps(v, v, _CMP_UNORD_Q));
  const I32 words = _mm256_srli_epi32(rounded | nan, 16);
  _mm_storeu_si128(
      reinterpret_cast<__m128i*>(to),
      _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1)));
}
LANEWISE_INLINE void Transpose(F32 (&rows)[kLanes]) {
  const auto floats = []<int kOrder>(F32 a, F32 b) { return _mm256_shuffle_ps(a, b, kOrder); };
  TransposeQuads(rows, floats);
  TransposeQuads(rows + 4, floats);
  for (int i = 0; i < 4; ++i) {
    const F32 low = _mm256_permute2f128_ps(rows[i], rows[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(rows[i], rows[i + 4], 0x31);
    rows[i] = low;
  }
}
// Loading half a vector at a time saves the shuffles between halves.
template <typename Row>
LANEWISE_INLINE void LoadColumns(const Row& row, F32 (&columns)[4]) {
  for (int i = 0; i < 4; ++i) columns[i] = _mm256_loadu2_m128(row(i + 4), row(i));
  TransposeQuads(columns, []<int kOrder>(F32 a, F32 b) { return _mm256_shuffle_ps(a, b, kOrder); });
}

LANEWISE_INLINE void Unzip(F32 (&pair)[2]) {
  const F32 low = _mm256_permute2f128_ps(pair[0], pair[1], 0x20);
  const F32 high = _mm256_permute2f128_ps(pair[0], pair[1], 0x31);
  pair[0] = _mm256_shuffle_ps(low, high, 0x88);
  pair[1] = _mm256_shuffle_ps(low, high, 0xDD);
}
LANEWISE_INLINE void Zip(F32 (&pair)[2]) {
  const F32 low = _mm256_unpacklo_ps(pair[0], pair[1]);
  const F32 high = _mm256_unpackhi_ps(pair[0], pair[1]);
  pair[0] = _mm256_permute2f128_ps(low, high, 0x20);
  pair[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

LANEWISE_INLINE void Unpack4(Bytes packed, Bytes (&codes)[2]) {
  const Bytes low = _mm256_set1_epi8(15);
  codes[0] = packed & low;
  codes[1] = _mm256_srli_epi16(packed, 4) & low;
}
LANEWISE_INLINE void Unpack6(Bytes a, Bytes b, Bytes c, Bytes (&codes)[4]) {
  const Bytes low = _mm256_set1_epi8(63);
  codes[0] = a & low;
  codes[1] = b & low;
  codes[2] = c & low;
  codes[3] = _mm256_srli_epi16(_mm256_andnot_si256(low, a), 2) |
             _mm256_srli_epi16(_mm256_andnot_si256(low, b), 4) |
             _mm256_srli_epi16(_mm256_andnot_si256(low, c), 6);
}
LANEWISE_INLINE I32 AddWordPairs(I32 sums, __m256i words) {
  return Add(sums, _mm256_madd_epi16(words, _mm256_set1_epi16(1)));
}
LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
  return AddWordPairs(sums, _mm256_maddubs_epi16(codes, values));
}
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  for (int64_t quad = 0; quad < 4; quad += 2) {
    const __m256i even = _mm256_maddubs_epi16(codes[quad], Splat(LoadQuad(values + 4 * quad)));
    const __m256i odd =
        _mm256_maddubs_epi16(codes[quad + 1], Splat(LoadQuad(values + 4 * quad + 4)));
    sums = AddWordPairs(sums, _mm256_add_epi16(even, odd));
  }
  return sums;
}

#define LANEWISE_SIMD_HAS_FLIPPED_DOT  // See gemm/body/narrow_dots.h.
inline constexpr int kWeightOffset = 0;
struct SplitQuad {
  Bytes sizes;
  Bytes flips;
};
LANEWISE_INLINE SplitQuad LoadSplitQuad(const int8_t* values) {
  const Bytes quad = Splat(LoadQuad(values));
  return {_mm256_abs_epi8(quad), _mm256_cmpgt_epi8(ZeroI32(), quad)};
}
// The sum of the sizes of the negative values in `count` runs of 16, which lie `stride` apart.
LANEWISE_INLINE int32_t NegativeSizes(const int8_t* values, int64_t count, int64_t stride) {
  const __m128i zero = _mm_setzero_si128();
  __m128i sums = zero;
  for (int64_t i = 0; i < count; ++i) {
    const __m128i run = _mm_loadu_si128(reinterpret_cast<const __m128i*>(values + i * stride));
    sums = _mm_add_epi32(sums, _mm_sad_epu8(_mm_abs_epi8(_mm_min_epi8(run, zero)), zero));
  }
  return _mm_extract_epi32(sums, 0) + _mm_extract_epi32(sums, 2);
}
LANEWISE_INLINE void AddFlippedDot(SplitQuad values, const uint8_t* weights, I32& sums) {
  I32 in_register = sums;
  const I32 dots = DotLanes(ZeroI32(), values.sizes, LoadBytes(weights) ^ values.flips);
  // Left to choose, g++ starts many of these at once, and runs out of registers.
  asm volatile("vpaddd %1, %0, %0" : "+x"(in_register) : "x"(dots));
  sums = in_register;
}

inline constexpr bool kWideDots = false;
inline constexpr bool kNarrowPairs = true;
// Multiplies are the scarcer, and a broadcast from memory takes only a load.
using Quads = const int8_t*;
LANEWISE_INLINE Quads LoadQuads(const int8_t* from) { return from; }
template <int kQuad>
LANEWISE_INLINE I32 DotQuad(I32 sums, Bytes codes, Quads values) {
  const I32 dots = DotLanes(ZeroI32(), codes, Splat(LoadQuad(values + int64_t{4} * kQuad)));
  // Around the intrinsic, g++ 12 keeps two copies of the sums.
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(dots));
  return sums;
}
// Broadcasts and blends, since microcode makes the gather instruction slow on many CPUs.
LANEWISE_INLINE Bytes GatherQuads(const uint8_t* table, const uint8_t* which) {
  const auto quad = [&](int i) {
    return Splat(LoadQuad(reinterpret_cast<const int8_t*>(table) + int64_t{4} * which[i]));
  };
  const auto pair = [&](int i) { return _mm256_blend_epi32(quad(i), quad(i + 1), 0xAA); };
  const auto four = [&](int i) { return _mm256_blend_epi32(pair(i), pair(i + 2), 0xCC); };
  return _mm256_blend_epi32(four(0), four(4), 0xF0);
}

}  // namespace
}  // namespace lanewise::simd
