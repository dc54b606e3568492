// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/base/mix.h"
#include "kernels/ops/math/body/series.h"
#include "kernels/ops/math/kernel_table.h"
#include "kernels/ops/values/body/activations.h"
#include "kernels/ops/values/body/normalize.h"

namespace lanewise::simd {
namespace {

constexpr int64_t kDoubles = kLanesOf<double>;
using Floats = Vec<float, kVectorBytes / 2>;

// Maps f32 values through a function of f64 vectors. It is called as function(the values, the index
// of the first, how many of the lanes hold real values).
template <typename Function>
LANEWISE_HOT_LOOP void InDoubles(const float* x, int64_t count, float* y,
                                 const Function& function) {
  const auto map = [&](const float* from, int64_t at, int64_t some, float* to) {
    Floats values;
    __builtin_memcpy(&values, from, sizeof(values));
    values = __builtin_convertvector(function(__builtin_convertvector(values, Doubles), at, some),
                                     Floats);
    __builtin_memcpy(to, &values, sizeof(values));
  };
  int64_t at = 0;
  for (; at + kDoubles <= count; at += kDoubles) map(x + at, at, kDoubles, y + at);
  if (at == count) return;
  float last[kDoubles] = {};
  CopyFew<kDoubles>(x + at, count - at, last);
  map(last, at, count - at, last);
  CopyFew<kDoubles>(last, count - at, y + at);
}

template <Doubles (*kFunction)(Doubles)>
void Map(const float* x, int64_t count, float* y) {
  InDoubles(x, count, y, [](Doubles v, int64_t, int64_t) { return kFunction(v); });
}

void Apply(MathFunction function, float slope, const float* x, int64_t count, float* y) {
  switch (function) {
    case MathFunction::kExp:
      return Map<Exp>(x, count, y);
    case MathFunction::kLog:
      return Map<Log>(x, count, y);
    case MathFunction::kErf:
      return Map<Erf>(x, count, y);
    case MathFunction::kSoftplus:
      return Map<Softplus>(x, count, y);
    case MathFunction::kSqrt:
      return Map<Root>(x, count, y);
    case MathFunction::kSin:
      return Map<Wave<false>>(x, count, y);
    case MathFunction::kCos:
      return Map<Wave<true>>(x, count, y);
    case MathFunction::kAtan:
      return Map<Arctangent>(x, count, y);
    case MathFunction::kLeakyRelu:
      return AcrossRow(count, [&](int64_t at, auto some) {
        const F32 v = LoadSome(x + at, some);
        StoreSome(IfLess(v, Splat(0.0F), Mul(v, Splat(slope)), v), y + at, some);
      });
  }
}

void Powers(const float* x, const double* exponents, int64_t count, float* y) {
  InDoubles(x, count, y, [&](Doubles v, int64_t at, int64_t some) {
    return Power(v, some == kDoubles ? LoadLanes(exponents + at) : LoadLanes(exponents + at, some));
  });
}

LANEWISE_HOT_LOOP void Softmax(const float* x, int64_t rows, int64_t columns, float* y) {
  for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
    // It does not matter what a NaN does to the maximum, since the NaN reaches the sum anyway.
    F32 most = Splat(x[0]);
    int64_t at = 0;
    for (; at + kLanes <= columns; at += kLanes) most = Max(most, Load(x + at));
    float best = ReduceMax(most);
    for (; at < columns; ++at) best = x[at] > best ? x[at] : best;
    AcrossRow(columns, [&](int64_t column, auto some) {
      // Lanes past the end hold 0, which may be above the maximum. Abs keeps their exponent from
      // being positive.
      const F32 gap = Negate(Abs(Sub(LoadSome(x + column, some), Splat(best))));
      StoreSome(KeepingNan(gap, ExpOfNegative(gap)), y + column, some);
    });
    const F32 inverse =
        Splat(1 / SumAcross(y, columns, 0, [](F32 sum, F32 v) { return Add(sum, v); }));
    AcrossRow(columns, [&](int64_t column, auto some) {
      StoreSome(Mul(LoadSome(y + column, some), inverse), y + column, some);
    });
  }
}

// The Box-Muller method. One hash gives a pair of values: 40 bits for their radius, 23 for an angle
// in the right half of the plane, and one for a sign.
LANEWISE_HOT_LOOP void Normal(uint64_t key, int64_t count, float* y) {
  const auto fraction = [](Words bits) { return Doubles(bits >> 12 | Words(Repeat(1.0))) - 1; };
  for (int64_t at = 0; at < count; at += 2 * kDoubles) {
    uint64_t hashes[kDoubles];
    for (int64_t i = 0; i < kDoubles; ++i) hashes[i] = Mix(Mix(at / 2 + i) ^ key);
    const Words bits = LoadLanes(hashes);
    const Doubles size = Root(-2 * Log(fraction(bits >> 24 << 24) + 0x1p-41));
    const auto radius = Doubles(Words(size) | bits << 63);
    const Doubles angle = (fraction(bits >> 1 << 41) + (0x1p-24 - 0.5)) * kPi;
    const Doubles pair[2] = {radius * Cosine(angle), radius * Sine(angle)};
    for (int64_t i = 0; i < Least(2 * kDoubles, count - at); ++i)
      y[at + i] = static_cast<float>(pair[i % 2][i / 2]);
  }
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr MathKernels kMathKernels = {
    .apply = simd::Apply,
    .power = simd::Powers,
    .softmax = simd::Softmax,
    .normal = simd::Normal,
};

}  // namespace lanewise::LANEWISE_ISA
