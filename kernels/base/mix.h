// The hash behind every seeded draw. Results that callers have stored depend on it.
#pragma once

#include <cstdint>

namespace lanewise {

// One step of SplitMix64, from the state `value`. It is static so that kernel bodies may use it.
static constexpr uint64_t Mix(uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

}  // namespace lanewise
