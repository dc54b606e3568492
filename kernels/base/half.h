// The two 16-bit float formats. Every function is force-inlined, so code compiled for a newer
// instruction set may include this header without emitting a shared copy.
#pragma once

#include <cstdint>

namespace lanewise {

// IEEE binary16: 5 exponent bits, 10 fraction bits.
struct F16 {
  uint16_t bits;
};

// The upper half of an f32: 8 exponent bits, 7 fraction bits.
struct BF16 {
  uint16_t bits;
};

[[gnu::always_inline]] inline float Widen(float value) { return value; }

[[gnu::always_inline]] inline float Widen(BF16 value) {
  return __builtin_bit_cast(float, uint32_t{value.bits} << 16);
}

[[gnu::always_inline]] inline float Widen(F16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7FFFU;
  uint32_t bits = (magnitude << 13) + ((127 - 15) << 23);
  if (magnitude >= 0x7C00) bits |= 0x7F800000;
  if (magnitude < 0x0400) {
    bits = __builtin_bit_cast(uint32_t, static_cast<float>(magnitude) * 0x1p-24F);
  }
  return __builtin_bit_cast(float, sign | bits);
}

// Narrow rounds to nearest, ties to even. A value that is too large becomes infinity, and NaN stays
// NaN.

[[gnu::always_inline]] inline void Narrow(float value, float& to) { to = value; }

[[gnu::always_inline]] inline void Narrow(float value, BF16& to) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const bool nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  to.bits = (nan ? bits | 0x00400000 : bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

[[gnu::always_inline]] inline void Narrow(float value, F16& to) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t size = bits & 0x7FFFFFFF;
  uint32_t half = (size - ((127 - 15) << 23) + 0xFFF + ((size >> 13) & 1)) >> 13;
  if (size >= 0x47800000) half = size > 0x7F800000 ? 0x7E00 : 0x7C00;
  // Adding 0.5 rounds to a multiple of 2^-24, the spacing of f16 subnormals.
  if (size < 0x38800000) half = __builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) & 0x7FF;
  to.bits = ((bits >> 16) & 0x8000) | half;
}

}  // namespace lanewise
