// The hash behind every seeded random value. It must not change, because callers have stored
// results that depend on it.
#pragma once

#include <cstdint>

namespace lanewise {

// SplitMix64's output for the state `value`. It is static so that kernel bodies may use it: each
// object then has its own copy, compiled for its own instruction set.
static constexpr uint64_t Mix(uint64_t value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

}  // namespace lanewise
