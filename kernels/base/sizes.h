// Rounding and overflow-safe arithmetic for sizes, which are int64 throughout.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>

namespace lanewise {

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// The product of non-negative factors, or the largest int64 if it is larger than that.
constexpr int64_t SaturatingProduct(std::initializer_list<int64_t> factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product)) {
      product = std::numeric_limits<int64_t>::max();
    }
  }
  return product;
}

}  // namespace lanewise
