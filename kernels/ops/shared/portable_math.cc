#include "kernels/ops/shared/portable_math.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lanewise {
namespace {

using std::numbers::ln2;
constexpr int kSeriesTerms = 32;

}  // namespace

// From log(m) = 2 atanh((m - 1) / (m + 1)), with m in [1/2, 1).
double PortableLog(double value) {
  int exponent = 0;
  const double mantissa = std::frexp(value, &exponent);
  const double z = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  for (int n = kSeriesTerms; n >= 0; --n) sum = sum * z * z + 1.0 / (2 * n + 1);
  return 2 * z * sum + exponent * ln2;
}

double PortableExp(double value) {
  value = std::clamp(value, -1000.0, 1000.0);  // Beyond these, the result is 0 or infinite.
  const double halvings = std::floor(value / ln2);
  double sum = 1;
  for (int n = kSeriesTerms; n >= 1; --n) sum = 1 + sum * (value - halvings * ln2) / n;
  return std::ldexp(sum, static_cast<int>(halvings));
}

}  // namespace lanewise
