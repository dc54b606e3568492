// The vocabulary of scalar.h on ARM64 NEON, with the dot-product and i8mm extensions where the
// compiler flags allow them.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "kernels/base/half.h"
#include "kernels/simd/inline.h"

namespace lanewise::simd {
namespace {

inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
inline constexpr int kVectorsPerBroadcast = 1;

using F32 = float32x4_t;
using I32 = int32x4_t;
using Bytes = int8x16_t;  // Codes are below 128 or offset, so signed instructions serve.

LANEWISE_INLINE F32 Splat(float value) { return vdupq_n_f32(value); }
LANEWISE_INLINE F32 Load(const float* from) { return vld1q_f32(from); }
LANEWISE_INLINE F32 Load(const F16* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
}
LANEWISE_INLINE F32 Load(const BF16* from) {
  return vreinterpretq_f32_u32(vshll_n_u16(vld1_u16(&from->bits), 16));
}
LANEWISE_INLINE void Store(F32 v, float* to) { vst1q_f32(to, v); }
LANEWISE_INLINE void Store(F32 v, F16* to) {
  vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(v)));
}
LANEWISE_INLINE void Store(F32 v, BF16* to) {
  const uint32x4_t bits = vreinterpretq_u32_f32(v);
  const uint32x4_t rounded = bits + 0x7FFF + ((bits >> 16) & 1);
  vst1_u16(&to->bits, vshrn_n_u32(vornq_u32(rounded, vceqq_f32(v, v)), 16));
}
template <int kHalf>
LANEWISE_INLINE F32 LoadFromPairs(const BF16* from) {
  // These permutes run on every vector pipe; shifts run on only half of them.
  const uint16x8_t pairs = vld1q_u16(&from->bits);
  const uint16x8_t zero = vdupq_n_u16(0);
  return vreinterpretq_f32_u16(kHalf == 0 ? vtrn1q_u16(zero, pairs) : vtrn2q_u16(zero, pairs));
}
LANEWISE_INLINE void Transpose(F32 (&rows)[kLanes]) {
  for (int round = 0; round < 2; ++round) {
    const F32 zipped[kLanes] = {vzip1q_f32(rows[0], rows[2]), vzip2q_f32(rows[0], rows[2]),
                                vzip1q_f32(rows[1], rows[3]), vzip2q_f32(rows[1], rows[3])};
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}
template <typename Row>
LANEWISE_INLINE void LoadColumns(const Row& row, F32 (&columns)[4]) {
  for (int i = 0; i < 4; ++i) columns[i] = Load(row(i));
  Transpose(columns);
}
LANEWISE_INLINE void Unzip(F32 (&pair)[2]) {
  const F32 even = vuzp1q_f32(pair[0], pair[1]);
  pair[1] = vuzp2q_f32(pair[0], pair[1]);
  pair[0] = even;
}
LANEWISE_INLINE void Zip(F32 (&pair)[2]) {
  const F32 low = vzip1q_f32(pair[0], pair[1]);
  pair[1] = vzip2q_f32(pair[0], pair[1]);
  pair[0] = low;
}
LANEWISE_INLINE F32 Sub(F32 a, F32 b) { return vsubq_f32(a, b); }
LANEWISE_INLINE F32 Div(F32 a, F32 b) { return vdivq_f32(a, b); }
LANEWISE_INLINE F32 IfLess(F32 a, F32 b, F32 then, F32 otherwise) {
  return vbslq_f32(vcltq_f32(a, b), then, otherwise);
}
LANEWISE_INLINE F32 Add(F32 a, F32 b) { return vaddq_f32(a, b); }
LANEWISE_INLINE F32 Mul(F32 a, F32 b) { return vmulq_f32(a, b); }
LANEWISE_INLINE F32 MulAdd(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }
LANEWISE_INLINE F32 Abs(F32 v) { return vabsq_f32(v); }
LANEWISE_INLINE F32 Max(F32 a, F32 b) { return vmaxq_f32(a, b); }
LANEWISE_INLINE F32 Min(F32 a, F32 b) { return vminq_f32(a, b); }
LANEWISE_INLINE float ReduceAdd(F32 v) {
  return vpadds_f32(vadd_f32(vget_low_f32(v), vget_high_f32(v)));
}
LANEWISE_INLINE float ReduceMax(F32 v) { return vmaxvq_f32(v); }
LANEWISE_INLINE uint32_t MaskAtLeast(F32 a, F32 b) {
  return vaddvq_u32(vandq_u32(vcgeq_f32(a, b), uint32x4_t{1, 2, 4, 8}));
}

LANEWISE_INLINE I32 ZeroI32() { return vdupq_n_s32(0); }
LANEWISE_INLINE I32 Splat(int32_t value) { return vdupq_n_s32(value); }
LANEWISE_INLINE I32 Load(const int32_t* from) { return vld1q_s32(from); }
LANEWISE_INLINE void Store(I32 v, int32_t* to) { vst1q_s32(to, v); }
LANEWISE_INLINE void Store(I32 v, int8_t* to) {
  const int16x4_t words = vmovn_s32(v);
  const int8x8_t bytes = vmovn_s16(vcombine_s16(words, words));
  __builtin_memcpy(to, &bytes, kLanes);
}
LANEWISE_INLINE I32 Add(I32 a, I32 b) { return vaddq_s32(a, b); }
LANEWISE_INLINE I32 Load(const uint8_t* from) {
  uint8x8_t bytes = {};
  __builtin_memcpy(&bytes, from, kLanes);
  return vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}
LANEWISE_INLINE void Store(I32 v, uint8_t* to) { Store(v, reinterpret_cast<int8_t*>(to)); }
template <int kBits>
LANEWISE_INLINE I32 ShiftLeft(I32 v) {
  return vshlq_n_s32(v, kBits);
}
LANEWISE_INLINE int32_t ReduceAdd(I32 v) { return vaddvq_s32(v); }
LANEWISE_INLINE F32 ToF32(I32 v) { return vcvtq_f32_s32(v); }
LANEWISE_INLINE F32 Pow2(I32 n) {
  return vreinterpretq_f32_s32(vshlq_n_s32(Add(n, Splat(127)), 23));
}
LANEWISE_INLINE I32 RoundToI32(F32 v) { return vcvtnq_s32_f32(v); }

LANEWISE_INLINE Bytes LoadBytes(const void* from) {
  return vld1q_s8(static_cast<const int8_t*>(from));
}
template <int kBits>
LANEWISE_INLINE Bytes ShiftRight(Bytes v) {
  return vreinterpretq_s8_u8(vshrq_n_u8(vreinterpretq_u8_s8(v), kBits));
}
LANEWISE_INLINE void Unpack4(Bytes packed, Bytes (&codes)[2]) {
  codes[0] = vandq_s8(packed, vdupq_n_s8(15));
  codes[1] = ShiftRight<4>(packed);
}
LANEWISE_INLINE void Unpack6(Bytes a, Bytes b, Bytes c, Bytes (&codes)[4]) {
  const Bytes low = vdupq_n_s8(63);
  codes[0] = vandq_s8(a, low);
  codes[1] = vandq_s8(b, low);
  codes[2] = vandq_s8(c, low);
  asm("" : "+w"(a) : "w"(codes[0]));  // Or g++ inserts first, and so needs a copy of a.
  codes[3] = ShiftRight<2>(vsriq_n_s8(vsriq_n_s8(a, b, 2), c, 4));
}

// simd.h's go through memory, where g++ then keeps the vector for its whole life.
LANEWISE_INLINE F32 LoadSome(const float* from, int64_t count) {
  if (count == kLanes) return Load(from);
  F32 v = Splat(0.0F);
  if (count >= 2) v = vcombine_f32(vld1_f32(from), vdup_n_f32(0.0F));
  if (count == 1) v = vld1q_lane_f32(from, v, 0);
  if (count == 3) v = vld1q_lane_f32(from + 2, v, 2);
  return v;
}
LANEWISE_INLINE void StoreSome(F32 v, float* to, int64_t count) {
  if (count == kLanes) return Store(v, to);
  if (count >= 2) vst1_f32(to, vget_low_f32(v));
  if (count == 1) vst1q_lane_f32(to, v, 0);
  if (count == 3) vst1q_lane_f32(to + 2, v, 2);
}

#define LANEWISE_SIMD_HAS_OPERANDS  // Those of operands.h.
inline constexpr bool kFactorsTakeARegister = true;
using Factors = F32;
template <int kIndex>
struct Factor {
  Factors factors;
};
LANEWISE_INLINE Factors LoadFactors(const float* from) { return Load(from); }
template <int kIndex>
LANEWISE_INLINE Factor<kIndex> At(Factors factors) {
  return {factors};
}
template <int kIndex>
LANEWISE_INLINE F32 MulAdd(F32 a, Factor<kIndex> b, F32 c) {
  // With the intrinsic, g++ 12 moves sums between registers, and a full tile then spills.
  asm("fmla %0.4s, %1.4s, %2.s[%3]" : "+w"(c) : "w"(a), "w"(b.factors), "i"(kIndex));
  return c;
}
template <int kCount>
LANEWISE_INLINE int8x16x4_t LoadByteRun(const uint8_t* from) {
  if (kCount == 4) return vld1q_s8_x4(reinterpret_cast<const int8_t*>(from));
  int8x16x4_t run = {};
  for (int64_t i = 0; i < kCount; ++i) run.val[i] = LoadBytes(from + i * sizeof(Bytes));
  return run;
}
template <int kIndex>
LANEWISE_INLINE Bytes At(const int8x16x4_t& run) {
  return run.val[kIndex];
}

inline constexpr int kWeightOffset = 0;
inline constexpr int kByteOffset = 128;
inline constexpr bool kNarrowPairs = false;
LANEWISE_INLINE Bytes LessOffset(Bytes codes) { return veorq_s8(codes, vdupq_n_s8(-128)); }

using Quads = Bytes;
LANEWISE_INLINE Quads LoadQuads(const int8_t* from) { return LoadBytes(from); }
LANEWISE_INLINE Bytes GatherQuads(const uint8_t* table, const uint8_t* which) {
  uint32_t indices = 0;  // One load for them all, since loads set the pace.
  __builtin_memcpy(&indices, which, sizeof(indices));
  const auto quad = [&](int i) {
    int32_t four = 0;
    __builtin_memcpy(&four, table + int64_t{4} * (indices >> (8 * i) & 255), sizeof(four));
    return four;
  };
  return vreinterpretq_s8_s32(I32{quad(0), quad(1), quad(2), quad(3)});
}

#if defined(__ARM_FEATURE_DOTPROD)

LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
  return vdotq_s32(sums, codes, values);
}
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  const Bytes quads = LoadBytes(values);
  sums = vdotq_laneq_s32(sums, codes[0], quads, 0);
  sums = vdotq_laneq_s32(sums, codes[1], quads, 1);
  sums = vdotq_laneq_s32(sums, codes[2], quads, 2);
  return vdotq_laneq_s32(sums, codes[3], quads, 3);
}
LANEWISE_INLINE I32 DotWeightQuads(I32 sums, const Bytes (&weights)[4], const int8_t* values) {
  return DotQuads(sums, weights, values);
}
inline constexpr bool kWideDots = true;
template <int kQuad>
LANEWISE_INLINE I32 DotQuad(I32 sums, Bytes codes, Quads values) {
  return vdotq_laneq_s32(sums, codes, values, kQuad);
}

#else

// `low` holds four products for each of lanes 0 and 1, and `high` for lanes 2 and 3.
LANEWISE_INLINE I32 AddWordQuads(I32 sums, int16x8_t low, int16x8_t high) {
  return vaddq_s32(sums, vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(high)));
}
LANEWISE_INLINE I32 DotLanes(I32 sums, Bytes codes, Bytes values) {
  return AddWordQuads(sums, vmull_s8(vget_low_s8(codes), vget_low_s8(values)),
                      vmull_high_s8(codes, values));
}
// The products of kQuads quads must fit in 16 bits.
template <int kQuads>
LANEWISE_INLINE I32 DotSomeQuads(I32 sums, const Bytes* codes, const int8_t* values) {
  int16x8_t low;
  int16x8_t high;
  for (int64_t quad = 0; quad < kQuads; ++quad) {
    int32_t four = 0;
    __builtin_memcpy(&four, values + 4 * quad, sizeof(four));
    const Bytes repeated = vreinterpretq_s8_s32(vdupq_n_s32(four));
    low = quad == 0 ? vmull_s8(vget_low_s8(codes[quad]), vget_low_s8(repeated))
                    : vmlal_s8(low, vget_low_s8(codes[quad]), vget_low_s8(repeated));
    high = quad == 0 ? vmull_high_s8(codes[quad], repeated)
                     : vmlal_high_s8(high, codes[quad], repeated);
  }
  return AddWordQuads(sums, low, high);
}
LANEWISE_INLINE I32 DotQuads(I32 sums, const Bytes (&codes)[4], const int8_t* values) {
  return DotSomeQuads<4>(sums, codes, values);
}
LANEWISE_INLINE I32 DotWeightQuads(I32 sums, const Bytes (&weights)[4], const int8_t* values) {
  return DotSomeQuads<2>(DotSomeQuads<2>(sums, weights, values), weights + 2, values + 8);
}
inline constexpr bool kWideDots = false;
template <int kQuad>
LANEWISE_INLINE I32 DotQuad(I32 sums, Bytes codes, Quads values) {
  return DotLanes(sums, codes,
                  vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(values), kQuad)));
}

#endif

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define LANEWISE_SIMD_HAS_BATCH_DOT

// SingleDot (simd.h) for two queries at once. SMMLA multiplies two queries by two rows over eight
// columns: twice the work of SDOT.
struct BatchDot {
  static constexpr int kQueries = 2;
  struct Sums {
    I32 rows01;  // Query 0 with rows 0 and 1, then query 1 with them.
    I32 rows23;
  };

  static LANEWISE_INLINE Sums Zero() { return {ZeroI32(), ZeroI32()}; }
  static LANEWISE_INLINE void Interleave(const int8_t* queries, int64_t stride, int8_t* out) {
    vst1q_s8(out, vcombine_s8(vld1_s8(queries), vld1_s8(queries + stride)));
    vst1q_s8(out + 16, vcombine_s8(vld1_s8(queries + 8), vld1_s8(queries + stride + 8)));
  }
  static LANEWISE_INLINE void Arrange(Bytes (&rows)[4]) {
    for (int quad = 0; quad < 4; quad += 2) {
      const I32 first = vreinterpretq_s32_s8(rows[quad]);
      const I32 second = vreinterpretq_s32_s8(rows[quad + 1]);
      rows[quad] = vreinterpretq_s8_s32(vzip1q_s32(first, second));
      rows[quad + 1] = vreinterpretq_s8_s32(vzip2q_s32(first, second));
    }
  }
  template <bool kWeights>
  static LANEWISE_INLINE Sums Multiply(Sums sums, const Bytes (&rows)[4], const int8_t* queries) {
    const Bytes first = LoadBytes(queries);
    const Bytes second = LoadBytes(queries + 16);
    return {vmmlaq_s32(vmmlaq_s32(sums.rows01, first, rows[0]), second, rows[2]),
            vmmlaq_s32(vmmlaq_s32(sums.rows23, first, rows[1]), second, rows[3])};
  }
  static LANEWISE_INLINE void Write(Sums sums, int32_t* out, int64_t stride) {
    Store(vcombine_s32(vget_low_s32(sums.rows01), vget_low_s32(sums.rows23)), out);
    Store(vcombine_s32(vget_high_s32(sums.rows01), vget_high_s32(sums.rows23)), out + stride);
  }
};

#endif

}  // namespace
}  // namespace lanewise::simd
