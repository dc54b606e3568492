// Data for the ops that take f32 or f64.
#pragma once

#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "tests/support/reference.h"

namespace lanewise {

template <typename T>
Tensor TensorOf(const std::vector<T>& values, const Shape& shape) {
  const TensorView view = TensorView::Of<T>(values, shape);
  return {view.dtype, shape, std::string(view.bytes)};
}

// Returns Gaussian values that use every bit of T's significand.
template <typename T>
std::vector<T> Ordinary(Random& random, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) value = T{random.Gaussian()} / 3;
  return values;
}

// Returns values from T's whole range. One in four is a special value, such as 0, NaN or an
// infinity.
template <typename T>
std::vector<T> Extreme(Random& random, int64_t count) {
  using Limits = std::numeric_limits<T>;
  const T special[] = {
      0, 1, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min(), Limits::max()};
  std::vector<T> values = Ordinary<T>(random, count);
  for (T& value : values) {
    value = random.Int(0, 3) == 0
                ? std::copysign(special[random.Int(0, 5)], value)
                : std::ldexp(value, random.Int(Limits::min_exponent - 10, Limits::max_exponent));
  }
  return values;
}

// Returns the values' bits, so that they can be compared exactly. All NaNs get the same bits.
template <typename Values>
std::vector<uint64_t> Exactly(const Values& values) {
  std::vector<uint64_t> bits;
  bits.reserve(values.size());
  for (const auto value : values) {
    const auto wide = static_cast<double>(value);
    bits.push_back(std::isnan(wide) ? UINT64_MAX : std::bit_cast<uint64_t>(wide));
  }
  return bits;
}

template <typename T>
T LeastOf(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  return a < b || (a == b && std::signbit(a)) ? a : b;
}
template <typename T>
T MostOf(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  return a > b || (a == b && !std::signbit(a)) ? a : b;
}

}  // namespace lanewise
