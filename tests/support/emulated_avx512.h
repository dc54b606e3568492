// AVX-512 on an AVX2 machine, through SIMDe, for tests only: qemu has no AVX-512, and neither do
// some build machines. What Debian 12's SIMDe lacks is made here from two halves.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "kernels/simd/inline.h"

namespace lanewise::simd {
namespace {

template <typename Whole, typename Half>
LANEWISE_INLINE Whole Join(Half low, Half high) {
  const Half halves[2] = {low, high};
  return __builtin_bit_cast(Whole, halves);
}

template <typename Half, typename Whole>
LANEWISE_INLINE Half HalfOf(Whole whole, int index) {
  Half halves[sizeof(Whole) / sizeof(Half)];
  __builtin_memcpy(halves, &whole, sizeof(whole));
  return halves[index];
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#define LANEWISE_BY_HALVES(Whole, Half, operation, v) \
  Join<Whole>(operation(HalfOf<Half>(v, 0)), operation(HalfOf<Half>(v, 1)))
#define _mm512_cvtph_ps(v) LANEWISE_BY_HALVES(__m512, __m128i, _mm256_cvtph_ps, v)
#define _mm512_cvtepu16_epi32(v) LANEWISE_BY_HALVES(__m512i, __m128i, _mm256_cvtepu16_epi32, v)
#define _mm512_cvtepi32_ps(v) LANEWISE_BY_HALVES(__m512, __m256i, _mm256_cvtepi32_ps, v)
#define _mm512_cvtps_epi32(v) LANEWISE_BY_HALVES(__m512i, __m256, _mm256_cvtps_epi32, v)
#define _mm512_cvtps_ph(v, mode)                             \
  Join<__m256i>(_mm256_cvtps_ph(HalfOf<__m256>(v, 0), mode), \
                _mm256_cvtps_ph(HalfOf<__m256>(v, 1), mode))
LANEWISE_INLINE __m512 ShuffleBlocks(__m512 a, __m512 b, int order) {
  return Join<__m512>(
      Join<__m256>(HalfOf<__m128>(a, order & 3), HalfOf<__m128>(a, order >> 2 & 3)),
      Join<__m256>(HalfOf<__m128>(b, order >> 4 & 3), HalfOf<__m128>(b, order >> 6)));
}
#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 ShuffleBlocks
#undef _mm512_shuffle_ps
#define _mm512_shuffle_ps(a, b, order)                                               \
  Join<__m512>(_mm256_shuffle_ps(HalfOf<__m256>(a, 0), HalfOf<__m256>(b, 0), order), \
               _mm256_shuffle_ps(HalfOf<__m256>(a, 1), HalfOf<__m256>(b, 1), order))
#define LANEWISE_SHIFT_HALF(v, index, bits) _mm256_srai_epi32(HalfOf<__m256i>(v, index), bits)
#define _mm512_srai_epi32(v, bits) \
  Join<__m512i>(LANEWISE_SHIFT_HALF(v, 0, bits), LANEWISE_SHIFT_HALF(v, 1, bits))
#define _mm512_cvtepu8_epi32(v) \
  Join<__m512i>(_mm256_cvtepu8_epi32(v), _mm256_cvtepu8_epi32(_mm_srli_si128(v, 8)))
#define _mm512_cvtepi32_epi8(v) \
  _mm512_cvtsepi32_epi8(_mm512_srai_epi32(_mm512_slli_epi32(v, 24), 24))
#undef _mm512_abs_ps  // SIMDe's version leaves -0 negative.
#define _mm512_abs_ps(v) _mm512_andnot_ps(_mm512_set1_ps(-0.0F), v)
#undef _mm512_madd_epi16  // SIMDe's alias has the wrong arguments.
#define _mm512_madd_epi16 simde_mm512_madd_epi16
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace
}  // namespace lanewise::simd
