// Elementary functions as power series in f64, with enough terms for an f32 result.
#pragma once

#include "kernels/ops/shared/lanes.h"

namespace lanewise::simd {
namespace {

using Doubles = Vec<double>;
using Words = Vec<uint64_t>;

inline constexpr double kLn2 = 0.693147180559945309417;
inline constexpr double kPi = 3.14159265358979323846;
inline constexpr double kInfinity = __builtin_inf();
// Adding this rounds a small value to an integer, which then stands in the sum's lowest bits.
inline constexpr double kRounder = 0x1.8p52;

LANEWISE_INLINE Doubles Magnitude(Doubles x) { return Doubles(Words(x) << 1 >> 1); }

// The sum over n below kTerms of coefficient(n) * x^n.
template <int kTerms, typename Coefficient>
LANEWISE_INLINE Doubles Series(Doubles x, const Coefficient& coefficient) {
  Doubles sum = Repeat(coefficient(kTerms - 1));
  Unroll<kTerms - 1>([&](auto n) { sum = sum * x + coefficient(kTerms - 2 - n); });
  return sum;
}

constexpr double Factorial(int n) { return n < 2 ? 1 : n * Factorial(n - 1); }

// e^x. x is clamped to +-200, where the result already rounds to zero or infinity as f32. NaN gives
// NaN.
LANEWISE_INLINE Doubles Exp(Doubles x) {
  x = x < -200 ? Repeat(-200.0) : x > 200 ? Repeat(200.0) : x;
  const Doubles rounded = x * (1 / kLn2) + kRounder;
  const Doubles rest = x - (rounded - kRounder) * kLn2;
  return Series<10>(rest, [](int n) { return 1 / Factorial(n); }) *
         Doubles((Words(rounded) + 1023) << 52);
}

// The natural logarithm. x is split into a power of two and a factor m within sqrt(2) of 1, and
// log(m) = 2 atanh((m - 1) / (m + 1)). Subnormals need no care, as no f32 value is subnormal in
// f64.
LANEWISE_INLINE Doubles Log(Doubles x) {
  constexpr auto kOne = __builtin_bit_cast(uint64_t, 1.0);
  constexpr auto kLeast = __builtin_bit_cast(uint64_t, 0.70710678118654752);
  const Words exponent = (Words(x) + (kOne - kLeast)) >> 52;
  const auto m = Doubles(Words(x) - (exponent << 52) + kOne);
  const Doubles twos = Doubles(exponent + Words(Repeat(kRounder))) - (kRounder + 1023);
  const Doubles z = (m - 1) / (m + 1);
  const Doubles log = z * Series<8>(z * z, [](int n) { return 2.0 / (2 * n + 1); }) + twos * kLn2;
  const Doubles special = x == 0 ? Repeat(-kInfinity) : x < 0 ? Repeat(__builtin_nan("")) : x;
  return ((x > 0) & (x < kInfinity)) ? log : special;
}

// erf(x) is 2 / sqrt(pi) e^(-x^2) times the sum over n of x (2 x^2)^n / (2n + 1)!!. From x = 4 on,
// it rounds to 1 as f32.
LANEWISE_INLINE Doubles Erf(Doubles x) {
  x = x < -4 ? Repeat(-4.0) : x > 4 ? Repeat(4.0) : x;
  Doubles sum = Repeat(1.0);
  for (int n = 48; n > 0; --n) sum = sum * (x * x * (2.0 / (2 * n + 1))) + 1;
  return x * sum * Exp(-x * x) * 1.12837916709551257390;
}

LANEWISE_INLINE Doubles Softplus(Doubles x) {
  const Doubles e = Exp(-Magnitude(x));
  // Adding 1 to a tiny value would lose its low bits.
  return (x > 0 ? x : Doubles{}) + (e < 1e-7 ? e - e * e / 2 : Log(1 + e));
}

LANEWISE_INLINE Doubles Power(Doubles x, Doubles y) {
  const auto is_whole = [](Doubles v) { return (v >= 0x1p52) | (v + 0x1p52 - 0x1p52 == v); };
  const Doubles base = Magnitude(x);
  const auto whole = is_whole(Magnitude(y));
  const auto odd = whole & ~is_whole(Magnitude(y) / 2);
  const Doubles size =
      ((y == 0) | ((base == 1) & ((x == 1) | (y == y))))  // NOLINT(misc-redundant-expression)
          ? Repeat(1.0)
          : Exp(y * Log(base));
  const auto with_sign = Doubles(Words(size) | (Words(x) & Words(odd)) >> 63 << 63);
  return ((x < 0) & (x > -kInfinity) & ~whole) ? Repeat(__builtin_nan("")) : with_sign;
}

// The sine and cosine of an angle within pi / 2 of zero.
LANEWISE_INLINE Doubles Sine(Doubles x) {
  return x * Series<7>(-x * x, [](int n) { return 1 / Factorial(2 * n + 1); });
}
LANEWISE_INLINE Doubles Cosine(Doubles x) {
  return Series<8>(-x * x, [](int n) { return 1 / Factorial(2 * n); });
}

// 1 / pi in pieces of 29 bits, so that the product of a piece and an f32 value is exact.
inline constexpr double kInversePi[] = {0x1.45f306dp-2,  0x1.9391054p-31,  0x1.4fe13abp-60,
                                        0x1.d1f534dp-89, 0x1.b81b6c5p-118, 0x1.5993c4p-149,
                                        0x1.c820ff2p-176};
// The sum of all the pieces after the first, rounded to f64.
inline constexpr double kRestOfInversePi = 0x1.9391054a7f09dp-31;

// x / pi minus an even number, for an f32 value of any size. Whole turns are taken out of each
// piece's exact product, so no accuracy is lost.
__attribute__((noinline)) inline Doubles HalfTurnsOfLarge(Doubles x) {
  Doubles sum = {};
  for (const double piece : kInversePi) {
    const Doubles part = x * piece;
    const Doubles rounder = part < 0 ? Repeat(-0x1p53) : Repeat(0x1p53);
    sum += Magnitude(part) < 0x1p53 ? part - (part + rounder - rounder) : Doubles{};
  }
  return sum;
}

// The sine or the cosine of an f32 value. The angle is brought to within pi / 2 of a zero of the
// function with no rounding to speak of, so a phase of any size is as accurate as a small one.
template <bool kCosine>
LANEWISE_INLINE Doubles Wave(Doubles x) {
  Doubles half_turns = x * kInversePi[0];
  Doubles rest = x * kRestOfInversePi;
  const auto large = Magnitude(x) > 0x1p22;
  int64_t any_large = 0;
  Unroll<kLanesOf<double>>([&](auto lane) { any_large |= large[int{lane}]; });
  if (any_large != 0) {
    half_turns = large ? HalfTurnsOfLarge(x) : half_turns;
    rest = large ? x * 0 : rest;  // That is NaN for an infinity.
  }
  const Doubles rounded = (kCosine ? half_turns + 0.5 : half_turns) + kRounder;
  const Doubles zero = kCosine ? rounded - kRounder - 0.5 : rounded - kRounder;
  const Doubles sine = Sine((half_turns - zero + rest) * kPi);
  return Doubles(Words(sine) ^ Words(rounded) << 63);
}

// atan(x), from its series near 0. For a larger x, pi / 4 or pi / 2 is taken off the angle first,
// and added back afterwards.
LANEWISE_INLINE Doubles Arctangent(Doubles x) {
  const Doubles a = Magnitude(x);
  const auto steep = a > 2.414213562373095;
  const auto middling = a > 0.414213562373095;
  const Doubles z = (steep      ? Repeat(-1.0)
                     : middling ? a - 1
                                : a) /
                    (steep      ? a
                     : middling ? a + 1
                                : Repeat(1.0));
  const Doubles start = steep ? Repeat(kPi / 2) : middling ? Repeat(kPi / 4) : Doubles{};
  const Doubles size = start + z * Series<11>(-z * z, [](int n) { return 1.0 / (2 * n + 1); });
  return Doubles(Words(size) | Words(x) >> 63 << 63);
}

LANEWISE_INLINE Doubles Root(Doubles x) {
  double lanes[kLanesOf<double>];
  __builtin_memcpy(lanes, &x, sizeof(x));
#pragma GCC unroll 1
  for (double& lane : lanes) lane = __builtin_sqrt(lane);
  return LoadLanes(lanes);
}

}  // namespace
}  // namespace lanewise::simd
