// Activation functions from exactly rounded operations alone, so that every CPU gives the same
// bits. The polynomials are minimax fits. NaN gives NaN.
#pragma once

#include "kernels/ops/values/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// The coefficients run from the highest power down.
template <typename... Rest>
LANEWISE_INLINE F32 Polynomial(F32 x, float highest, Rest... rest) {
  F32 sum = Splat(highest);
  ((sum = MulAdd(sum, x, Splat(rest))), ...);
  return sum;
}

LANEWISE_INLINE F32 Negate(F32 x) { return Mul(x, Splat(-1.0F)); }

// e^x for x <= 0, within 2 units in the last place. It is 0 below -87.7, and for NaN.
LANEWISE_INLINE F32 ExpOfNegative(F32 x) {
  const F32 lowest = Splat(-88.0F);
  x = IfLess(lowest, x, x, lowest);
  const I32 n = RoundToI32(Mul(x, Splat(1.44269502F)));
  // x - n ln 2, with ln 2 in two parts so that the first product is exact.
  const F32 r = MulAdd(ToF32(n), Splat(2.12194440e-4F), MulAdd(ToF32(n), Splat(-0.693359375F), x));
  return Mul(Polynomial(r, 0.00138146116F, 0.00836871844F, 0.041668389F, 0.166665211F, 0.49999994F,
                        1.0F, 1.0F),
             Pow2(n));
}

LANEWISE_INLINE F32 Relu(F32 x) { return IfLess(x, Splat(0.0F), Splat(0.0F), x); }

LANEWISE_INLINE F32 Sigmoid(F32 x) {
  const F32 one = Splat(1.0F);
  const F32 e = ExpOfNegative(Negate(Abs(x)));
  return Div(IfLess(x, Splat(0.0F), e, one), Add(one, e));
}

// `y`, or NaN where x is. Only NaN is neither below 1 nor above 0.
LANEWISE_INLINE F32 KeepingNan(F32 x, F32 y) {
  return IfLess(x, Splat(1.0F), y, IfLess(Splat(0.0F), x, y, x));
}

// x Phi(x) = max(x, 0) - |x| Phi(-|x|), where the polynomial is ln(2 Phi(-a)) / a up to a = 14.
LANEWISE_INLINE F32 Gelu(F32 x) {
  const F32 limit = Splat(14.0F);
  const F32 a = IfLess(Abs(x), limit, Abs(x), limit);
  const F32 log = Mul(a, Polynomial(a, -3.36205219e-09F, 1.48099261e-07F, -2.61485548e-06F,
                                    2.31743961e-05F, -9.03670225e-05F, -0.000211243299F,
                                    0.00506192585F, -0.0365030989F, -0.318263531F, -0.797888756F));
  return MulAdd(Mul(a, Splat(-0.5F)), ExpOfNegative(log), Relu(x));
}

// x (1 + tanh u) / 2 = x sigmoid(2u), where u = sqrt(2 / pi) (x + 0.044715 x^3).
LANEWISE_INLINE F32 GeluTanh(F32 x) {
  return Mul(x, Sigmoid(Mul(x, Polynomial(Mul(x, x), 0.0713548139F, 1.59576917F))));
}

LANEWISE_INLINE F32 Tanh(F32 x) {
  const F32 one = Splat(1.0F);
  const F32 e = ExpOfNegative(Mul(Abs(x), Splat(-2.0F)));
  const F32 size = Div(Sub(one, e), Add(one, e));
  // Near zero that subtraction would lose the low bits.
  const F32 square = Mul(x, x);
  const F32 series = Polynomial(square, -0.00570493331F, 0.0206390414F, -0.0537397005F,
                                0.133314416F, -0.333332807F);
  return IfLess(Splat(0.625F), Abs(x), IfLess(x, Splat(0.0F), Negate(size), size),
                MulAdd(Mul(x, square), series, x));
}

// Below zero it is e^x - 1, taken as 2^n (e^r - 1) + (2^n - 1) so that small values keep their
// bits.
LANEWISE_INLINE F32 Elu(F32 x) {
  // Adding this rounds to a whole number, and leaves the exponent field of 2^n in the low bits.
  const F32 rounder = Splat(0x1.8p23F + 127);
  const F32 below = Max(x, Splat(-20.0F));  // For NaN and above zero, what follows is not used.
  const F32 rounded = MulAdd(below, Splat(1.44269502F), rounder);
  const F32 r = MulAdd(Sub(rounded, rounder), Splat(-0.693147182F), below);
  const F32 rest = MulAdd(
      Mul(r, r),
      Polynomial(r, 0.00138146116F, 0.00836871844F, 0.041668389F, 0.166665211F, 0.49999994F), r);
  const auto power = __builtin_bit_cast(F32, ShiftLeft<23>(__builtin_bit_cast(I32, rounded)));
  return IfLess(x, Splat(0.0F), MulAdd(power, rest, Sub(power, Splat(1.0F))), x);
}

// The square of a sine repeats after pi, so the nearest multiple of that is taken away.
LANEWISE_INLINE F32 SquareOfSine(F32 x) {
  const F32 rounder = Splat(0x1.8p23F);  // Adding it leaves no bits for a fraction.
  const F32 n = Sub(MulAdd(x, Splat(0.318309873F), rounder), rounder);
  const F32 r = MulAdd(n, Splat(8.742278e-08F), MulAdd(n, Splat(-3.14159274F), x));
  // Only a phase so large that it has lost its fraction can pass this bound.
  const F32 most = Splat(2.62F);
  const F32 square = IfLess(Mul(r, r), most, Mul(r, r), most);
  const F32 ratio =
      Polynomial(square, 2.5962688e-06F, -0.00019805404F, 0.008333011F, -0.16666658F, 1.0F);
  return Mul(Mul(ratio, ratio), square);
}

template <Activation kActivation>
LANEWISE_INLINE F32 Activate(F32 x) {
  if constexpr (kActivation == Activation::kRelu) return Relu(x);
  if constexpr (kActivation == Activation::kGelu) return Gelu(x);
  if constexpr (kActivation == Activation::kGeluTanh) return GeluTanh(x);
  if constexpr (kActivation == Activation::kSilu) return Mul(x, Sigmoid(x));
  if constexpr (kActivation == Activation::kTanh) return Tanh(x);
  if constexpr (kActivation == Activation::kSigmoid) return KeepingNan(x, Sigmoid(x));
  if constexpr (kActivation == Activation::kElu) return Elu(x);
  return x;
}

}  // namespace
}  // namespace lanewise::simd
