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

}  // namespace lanewise
