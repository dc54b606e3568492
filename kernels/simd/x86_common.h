// What avx2.h and avx512.h share: reductions that end in 256-bit registers, shuffles and loads.
#pragma once

#include <cstdint>

#if defined(LANEWISE_EMULATE_AVX512)
#include "tests/support/emulated_avx512.h"
#else
#include <immintrin.h>
#endif

#include "kernels/simd/inline.h"

namespace lanewise::simd {
namespace {

LANEWISE_INLINE float ReduceAdd(__m256 v) {
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

LANEWISE_INLINE float ReduceMax(__m256 v) {
  const __m128 four = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
  return _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)));
}

LANEWISE_INLINE int32_t ReduceAdd(__m256i v) {
  const __m128i four = _mm_add_epi32(_mm256_castsi256_si128(v), _mm256_extracti128_si256(v, 1));
  const __m128i two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
  return _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32(two, 1)));
}

// A 4 x 4 transpose of four vectors, of whatever units `shuffle` moves: it takes two units from
// each operand, as SHUFPS does.
template <typename Vector, typename Shuffle>
LANEWISE_INLINE void TransposeQuads(Vector* rows, const Shuffle& shuffle) {
  const Vector low01 = shuffle.template operator()<0x44>(rows[0], rows[1]);
  const Vector high01 = shuffle.template operator()<0xEE>(rows[0], rows[1]);
  const Vector low23 = shuffle.template operator()<0x44>(rows[2], rows[3]);
  const Vector high23 = shuffle.template operator()<0xEE>(rows[2], rows[3]);
  rows[0] = shuffle.template operator()<0x88>(low01, low23);
  rows[1] = shuffle.template operator()<0xDD>(low01, low23);
  rows[2] = shuffle.template operator()<0x88>(high01, high23);
  rows[3] = shuffle.template operator()<0xDD>(high01, high23);
}

// Or g++ folds a load into each instruction that uses it, and so repeats it.
#define LANEWISE_SIMD_HAS_LOADED_ONCE
template <typename Vector>
LANEWISE_INLINE Vector LoadedOnce(Vector v) {
#if !defined(LANEWISE_EMULATE_AVX512)
  asm("" : "+v"(v));
#endif
  return v;
}

inline constexpr int kByteOffset = 0;
template <typename Vector>
LANEWISE_INLINE Vector LessOffset(Vector codes) {
  return codes;
}

LANEWISE_INLINE int32_t LoadQuad(const int8_t* from) {
  int32_t quad = 0;
  __builtin_memcpy(&quad, from, sizeof(quad));
  return quad;
}

}  // namespace
}  // namespace lanewise::simd
