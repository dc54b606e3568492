// The vocabulary of scalar.h on AVX-512 F, BW, DQ and VL, with VNNI if LANEWISE_SIMD_VNNI is set.
#pragma once

#include <cstdint>

#include "kernels/base/half.h"
#include "kernels/simd/inline.h"
#include "kernels/simd/x86_common.h"

namespace lanewise::simd {
namespace {

inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
inline constexpr int kVectorsPerBroadcast = 2;

using F32 = __m512;
using I32 = __m512i;
using Bytes = __m512i;

LANEWISE_INLINE __m256i LoadHalf(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}
LANEWISE_INLINE Bytes LoadBytes(const void* from) { return _mm512_loadu_si512(from); }
LANEWISE_INLINE __m256 UpperHalf(F32 v) {
  return _mm256_castsi256_ps(_mm512_extracti64x4_epi64(_mm512_castps_si512(v), 1));
}

LANEWISE_INLINE F32 Splat(float value) { return _mm512_set1_ps(value); }
LANEWISE_INLINE F32 Load(const float* from) { return _mm512_loadu_ps(from); }
LANEWISE_INLINE F32 Load(const F16* from) { return _mm512_cvtph_ps(LoadHalf(from)); }
LANEWISE_INLINE F32 Load(const BF16* from) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(LoadHalf(from)), 16));
}
LANEWISE_INLINE void Store(F32 v, float* to) { _mm512_storeu_ps(to, v); }
template <int kHalf>
LANEWISE_INLINE F32 LoadFromPairs(const BF16* from) {
  const I32 pairs = LoadBytes(from);
  return _mm512_castsi512_ps(kHalf == 0 ? _mm512_slli_epi32(pairs, 16)
                                        : _mm512_and_si512(pairs, _mm512_set1_epi32(~0xFFFF)));
}
LANEWISE_INLINE F32 Sub(F32 a, F32 b) { return _mm512_sub_ps(a, b); }
LANEWISE_INLINE F32 Div(F32 a, F32 b) { return _mm512_div_ps(a, b); }
LANEWISE_INLINE F32 IfLess(F32 a, F32 b, F32 then, F32 otherwise) {
  return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), otherwise, then);
}
LANEWISE_INLINE F32 Add(F32 a, F32 b) { return _mm512_add_ps(a, b); }
LANEWISE_INLINE F32 Mul(F32 a, F32 b) { return _mm512_mul_ps(a, b); }
LANEWISE_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
LANEWISE_INLINE F32 Abs(F32 v) { return _mm512_abs_ps(v); }
LANEWISE_INLINE F32 Max(F32 a, F32 b) { return _mm512_max_ps(a, b); }
LANEWISE_INLINE F32 Min(F32 a, F32 b) { return _mm512_min_ps(a, b); }
LANEWISE_INLINE float ReduceAdd(F32 v) {
  return ReduceAdd(_mm256_add_ps(_mm512_castps512_ps256(v), UpperHalf(v)));
}
LANEWISE_INLINE float ReduceMax(F32 v) {
  return ReduceMax(_mm256_max_ps(_mm512_castps512_ps256(v), UpperHalf(v)));
}
LANEWISE_INLINE uint32_t MaskAtLeast(F32 a, F32 b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }

LANEWISE_INLINE I32 ZeroI32() { return _mm512_setzero_si512(); }
LANEWISE_INLINE I32 Splat(int32_t value) { return _mm512_set1_epi32(value); }
LANEWISE_INLINE I32 Load(const int32_t* from) { return LoadBytes(from); }
LANEWISE_INLINE void Store(I32 v, int32_t* to) { _mm512_storeu_si512(to, v); }
LANEWISE_INLINE void Store(I32 v, int8_t* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtsepi32_epi8(v));
}
LANEWISE_INLINE I32 Add(I32 a, I32 b) { return _mm512_add_epi32(a, b); }
LANEWISE_INLINE int32_t ReduceAdd(I32 v) {
  return ReduceAdd(_mm256_add_epi32(_mm512_castsi512_si256(v), _mm512_extracti64x4_epi64(v, 1)));
}
LANEWISE_INLINE I32 Load(const uint8_t* from) {
  return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
LANEWISE_INLINE void Store(I32 v, uint8_t* to) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_cvtepi32_epi8(v));
}
template <int kBits>
LANEWISE_INLINE I32 ShiftLeft(I32 v) {
  return _mm512_slli_epi32(v, kBits);
}
LANEWISE_INLINE F32 ToF32(I32 v) { return _mm512_cvtepi32_ps(v); }
LANEWISE_INLINE F32 Pow2(I32 n) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(Add(n, Splat(127)), 23));
}
LANEWISE_INLINE I32 RoundToI32(F32 v) { return _mm512_cvtps_epi32(v); }

LANEWISE_INLINE void Store(F32 v, F16* to) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
LANEWISE_INLINE void Store(F32 v, BF16* to) {
  const I32 bits = _mm512_castps_si512(v);
  const I32 rounded =
      Add(Add(bits, Splat(0x7FFF)), _mm512_and_si512(_mm512_srli_epi32(bits, 16), Splat(1)));
  const I32 kept =
      _mm512_mask_blend_epi32(_mm512_cmp_ps_mask(v, v, _CMP_EQ_OQ), Splat(-1), rounded);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm512_cvtsepi32_epi16(_mm512_srai_epi32(kept, 16)));
}
LANEWISE_INLINE void Transpose(F32 (&rows)[kLanes]) {
  const auto floats = []<int kOrder>(F32 a, F32 b) { return _mm512_shuffle_ps(a, b, kOrder); };
  const auto quarters = []<int kOrder>(F32 a, F32 b) { return _mm512_shuffle_f32x4(a, b, kOrder); };
  for (int i = 0; i < kLanes; i += 4) TransposeQuads(rows + i, floats);
  for (int i = 0; i < 4; ++i) {
    F32 four[4] = {rows[i], rows[i + 4], rows[i + 8], rows[i + 12]};
    TransposeQuads(four, quarters);
    for (int j = 0; j < 4; ++j) rows[i + 4 * j] = four[j];
  }
}
// Loading a quarter of a vector at a time saves the shuffles between quarters.
template <typename Row>
LANEWISE_INLINE void LoadColumns(const Row& row, F32 (&columns)[4]) {
  for (int i = 0; i < 4; ++i) {
    F32 v = _mm512_castps128_ps512(_mm_loadu_ps(row(i)));
    v = _mm512_insertf32x4(v, _mm_loadu_ps(row(i + 4)), 1);
    v = _mm512_insertf32x4(v, _mm_loadu_ps(row(i + 8)), 2);
    columns[i] = _mm512_insertf32x4(v, _mm_loadu_ps(row(i + 12)), 3);
  }
  TransposeQuads(columns, []<int kOrder>(F32 a, F32 b) { return _mm512_shuffle_ps(a, b, kOrder); });
}

LANEWISE_INLINE void Permute(F32 (&pair)[2], I32 first, int32_t offset_of_second) {
  const F32 kept = _mm512_permutex2var_ps(pair[0], first, pair[1]);
  pair[1] = _mm512_permutex2var_ps(pair[0], Add(first, Splat(offset_of_second)), pair[1]);
  pair[0] = kept;
}
LANEWISE_INLINE void Unzip(F32 (&pair)[2]) {
  Permute(pair, _mm512_set_epi32(30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8, 6, 4, 2, 0), 1);
}
LANEWISE_INLINE void Zip(F32 (&pair)[2]) {
  Permute(pair, _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0), 8);
}

// These replace simd.h's generic functions of the same names.
#define LANEWISE_SIMD_HAS_LOAD_RUN
// A load that straddles two cache lines takes longer than two aligned ones and a permute.
template <int kCount>
LANEWISE_INLINE void LoadRun(const float* from, F32 (&vectors)[kCount]) {
  const auto skip =
      static_cast<int32_t>(reinterpret_cast<uintptr_t>(from) / sizeof(float) % kLanes);
  static constexpr int32_t kCounting[2 * kLanes] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                                    11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                                    22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
  const I32 lanes = Add(Load(kCounting), Splat(skip));
  F32 low = Load(from - skip);
#pragma GCC unroll 16
  for (int64_t i = 0; i < kCount; ++i) {
    const F32 high = LoadedOnce(Load(from - skip + (i + 1) * kLanes));
    vectors[i] = _mm512_permutex2var_ps(low, lanes, high);
    low = high;
  }
}
#if !defined(LANEWISE_EMULATE_AVX512)
LANEWISE_INLINE F32 LoadSome(const float* from, int64_t count) {
  return _mm512_maskz_loadu_ps((1U << count) - 1, from);
}
LANEWISE_INLINE void StoreSome(F32 v, float* to, int64_t count) {
  _mm512_mask_storeu_ps(to, (1U << count) - 1, v);
}
LANEWISE_INLINE void StoreSome(I32 v, int32_t* to, int64_t count) {
  _mm512_mask_storeu_epi32(to, (1U << count) - 1, v);
}
LANEWISE_INLINE void StoreSomeBytes(Bytes v, uint8_t* to, int64_t count) {
  _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count), v);
}
LANEWISE_INLINE void StoreSome(I32 v, uint8_t* to, int64_t count) {
  _mm_mask_storeu_epi8(to, (1U << count) - 1, _mm512_cvtepi32_epi8(v));
}
#endif

LANEWISE_INLINE Bytes KeepBits(Bytes v, char mask) {
  return _mm512_and_si512(v, _mm512_set1_epi8(mask));
}
// In each byte, the bits of `mask` from `set` and the others from `clear`.
LANEWISE_INLINE Bytes SelectBits(char mask, Bytes set, Bytes clear) {
  return _mm512_ternarylogic_epi32(set, clear, _mm512_set1_epi8(mask), 0xE4);
}
LANEWISE_INLINE void Unpack4(Bytes packed, Bytes (&codes)[2]) {
  codes[0] = KeepBits(packed, 15);
  codes[1] = KeepBits(_mm512_srli_epi32(packed, 4), 15);
}
LANEWISE_INLINE void Unpack6(Bytes a, Bytes b, Bytes c, Bytes (&codes)[4]) {
  a = LoadedOnce(a);
  b = LoadedOnce(b);
  c = LoadedOnce(c);
  codes[0] = KeepBits(a, 63);
  codes[1] = KeepBits(b, 63);
  codes[2] = KeepBits(c, 63);
  const Bytes low = SelectBits(3, _mm512_srli_epi32(c, 6), _mm512_srli_epi32(b, 4));
  codes[3] = KeepBits(SelectBits(15, low, _mm512_srli_epi32(a, 2)), 63);
}

#if defined(LANEWISE_SIMD_VNNI)

LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
#if defined(LANEWISE_EMULATE_AVX512)
  return _mm512_dpbusd_epi32(sums, codes, values);
#else
  // Around the intrinsic, g++ 12 copies the sums.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(values));
  return sums;
#endif
}
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  for (int64_t quad = 0; quad < 4; ++quad) {
    sums = DotLanes(sums, codes[quad], Splat(LoadQuad(values + 4 * quad)));
  }
  return sums;
}
inline constexpr bool kWideDots = true;
inline constexpr int kWeightOffset = 128;
LANEWISE_INLINE I32 DotWeightQuads(I32 sums, const Bytes (&weights)[4], const int8_t* values) {
  return DotQuads(sums, weights, values);
}

#else

LANEWISE_INLINE I32 AddWordPairs(I32 sums, __m512i words) {
  return Add(sums, _mm512_madd_epi16(words, _mm512_set1_epi16(1)));
}
LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
  return AddWordPairs(sums, _mm512_maddubs_epi16(codes, values));
}
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  for (int64_t quad = 0; quad < 4; quad += 2) {
    const __m512i even = _mm512_maddubs_epi16(codes[quad], Splat(LoadQuad(values + 4 * quad)));
    const __m512i odd =
        _mm512_maddubs_epi16(codes[quad + 1], Splat(LoadQuad(values + 4 * quad + 4)));
    sums = AddWordPairs(sums, _mm512_add_epi16(even, odd));
  }
  return sums;
}
inline constexpr bool kWideDots = false;

#define LANEWISE_SIMD_HAS_FLIPPED_DOT  // See gemm/body/narrow_dots.h.
inline constexpr int kWeightOffset = 0;
struct SplitQuad {
  Bytes sizes;
  Bytes flips;
};
LANEWISE_INLINE SplitQuad LoadSplitQuad(const int8_t* values) {
  const Bytes quad = Splat(LoadQuad(values));
  return {_mm512_abs_epi8(quad), _mm512_movm_epi8(_mm512_movepi8_mask(quad))};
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
  sums =
      LoadedOnce(DotLanes(sums, values.sizes, _mm512_xor_si512(LoadBytes(weights), values.flips)));
}

#endif

inline constexpr bool kNarrowPairs = !kWideDots;
// Loads limit the loop more than shuffles do, so four quads are loaded at once, and a shuffle
// spreads each over the lanes.
using Quads = Bytes;
LANEWISE_INLINE Quads LoadQuads(const int8_t* from) {
  return _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}
template <int kQuad>
LANEWISE_INLINE I32 DotQuad(I32 sums, Bytes codes, Quads values) {
  const F32 floats = _mm512_castsi512_ps(values);
  return DotLanes(sums, codes,
                  _mm512_castps_si512(_mm512_shuffle_ps(floats, floats, kQuad * 0x55)));
}

#define LANEWISE_SIMD_HAS_INTERLEAVE_BYTES
template <typename Row>
LANEWISE_INLINE Bytes InterleaveBytes(const Row& row) {
  Bytes rows = LoadQuads(reinterpret_cast<const int8_t*>(row(0)));
  for (int i = 1; i < 4; ++i) {
    rows = _mm512_mask_broadcast_i32x4(rows, 15 << 4 * i,
                                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(row(i))));
  }
  // The same 4 x 4 transpose twice: of quads, and then of the bytes in each 16.
  const I32 quads = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
  const I32 bytes = _mm512_set4_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
  return _mm512_shuffle_epi8(_mm512_permutexvar_epi32(quads, rows), bytes);
}

// Even 256 quads are picked from registers in less time than the gather instruction takes.
#define LANEWISE_SIMD_HAS_QUAD_TABLE
template <int kQuads>
class QuadTable {
 public:
  LANEWISE_INLINE explicit QuadTable(const uint8_t* quads) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kQuads / kLanes; ++i)
      vectors_[i] = LoadedOnce(LoadBytes(quads + i * sizeof(Bytes)));
  }
  LANEWISE_INLINE Bytes Pick(const uint8_t* which) const { return Among<0, kQuads>(Load(which)); }

 private:
  template <int kFirst, int kCount>
  LANEWISE_INLINE Bytes Among(I32 which) const {
    if constexpr (kCount == 2 * kLanes) {
      return _mm512_permutex2var_epi32(vectors_[kFirst / kLanes], which,
                                       vectors_[kFirst / kLanes + 1]);
    } else {
      const Bytes low = Among<kFirst, kCount / 2>(which);
      const Bytes high = Among<kFirst + kCount / 2, kCount / 2>(which);
      return _mm512_mask_blend_epi32(_mm512_test_epi32_mask(which, Splat(kCount / 2)), low, high);
    }
  }

  Bytes vectors_[kQuads / kLanes];
};

}  // namespace
}  // namespace lanewise::simd
