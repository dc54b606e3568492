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
  Half halves[2];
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
#undef _mm512_madd_epi16  // Its alias has the wrong arguments.
#define _mm512_madd_epi16 simde_mm512_madd_epi16
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace
}  // namespace lanewise::simd
