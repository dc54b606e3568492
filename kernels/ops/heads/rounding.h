// What the screen's bounds allow for floating-point rounding.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace lanewise {

// With u = 2^-24, this is (width / 2 + 128) u. It exceeds the relative error of a score
// (width / 16 + 6 roundings), plus that of a sum over at least four lanes (width / 4 + 6), plus 100
// roundings for the arithmetic of a bound, which has under 20 on terms of at most 4 |u| |y|.
inline double RoundingAllowance(int64_t padded_width) {
  return (static_cast<double>(padded_width) / 2 + 128) * 0x1p-24;
}

// A float strictly beyond `value`, by at least a quarter of a unit in its last place: enough to
// cover the error of the double arithmetic that gave it.
inline float FloatAbove(double value) {
  return std::nextafter(static_cast<float>(value), std::numeric_limits<float>::infinity());
}
inline float FloatBelow(double value) { return -FloatAbove(-value); }

// Queries and biases beyond these go to the full scan. Inside them no score overflows, and no term
// of a bound underflows.
inline constexpr float kSmallestScale = 0x1p-40F;
inline constexpr float kLargestScale = 0x1p40F;
inline constexpr float kLargestOffset = 0x1p100F;

}  // namespace lanewise
