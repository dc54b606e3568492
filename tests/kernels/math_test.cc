// The math kernels, against the C library in f64 and bit for bit against the scalar set.
#include <functional>
#include <numbers>

#include "kernels/ops/math/kernel_table.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

// Every 100,003rd float of either sign, and the values at which functions change their rule.
std::vector<float> AllSorts() {
  std::vector<float> values = {0,  -0.0F, 1,        -1,        2,   -2,    3,
                               -3, 0.5F,  INFINITY, -INFINITY, NAN, 88.7F, -103};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 100'003)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

testing::AssertionResult WithinAUnit(float found, double exact) {
  const auto rounded = static_cast<float>(exact);
  const bool close = std::isnan(exact)
                         ? std::isnan(found)
                         : std::signbit(found) == std::signbit(rounded) &&
                               (found == rounded || found == std::nextafter(rounded, found));
  return close ? testing::AssertionSuccess()
               : testing::AssertionFailure() << found << " for " << exact;
}

// Returns the values' bits with all NaNs made alike, since the kernels do not promise a NaN's
// payload.
std::vector<uint32_t> BitsButForNan(std::vector<float> values) {
  for (float& value : values) value = std::isnan(value) ? NAN : value;
  return BitsOf(values);
}

class MathTest : public IsaTest {
 protected:
  // Gives what `run` writes, having checked that the scalar set writes the same.
  static std::vector<float> Checked(
      const std::vector<float>& x,
      const std::function<void(const MathKernels&, const float*, float*)>& run) {
    const GuardedArray<float> in(x, Guard::kAfter);
    const GuardedArray<float> out(std::ssize(x), Guard::kAfter);
    run(MathKernelsFor(Isa::kScalar), in.data(), out.data());
    const std::vector<float> scalar = out.ToVector();
    run(MathKernelsFor(GetParam()), in.data(), out.data());
    EXPECT_TRUE(BitsButForNan(out.ToVector()) == BitsButForNan(scalar));
    return out.ToVector();
  }
};

TEST_P(MathTest, FunctionsAreWithinAUnitOverTheWholeRange) {
  const std::pair<MathFunction, double (*)(double)> functions[] = {
      {MathFunction::kExp, [](double x) { return std::exp(x); }},
      {MathFunction::kLog, [](double x) { return std::log(x); }},
      {MathFunction::kErf, [](double x) { return std::erf(x); }},
      {MathFunction::kSin, [](double x) { return std::sin(x); }},
      {MathFunction::kCos, [](double x) { return std::cos(x); }},
      {MathFunction::kAtan, [](double x) { return std::atan(x); }},
      {MathFunction::kSqrt, [](double x) { return std::sqrt(x); }},
      {MathFunction::kSoftplus, [](double x) { return x > 50 ? x : std::log1p(std::exp(x)); }},
      {MathFunction::kLeakyRelu, [](double x) { return x < 0 ? x * 0.25 : x; }}};
  const std::vector<float> x = AllSorts();
  for (const auto& pair : functions) {
    const std::vector<float> y =
        Checked(x, [&](const MathKernels& kernels, const float* in, float* out) {
          kernels.apply(pair.first, 0.25F, in, std::ssize(x), out);
        });
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_TRUE(WithinAUnit(y[i], pair.second(x[i])))
          << static_cast<int>(pair.first) << " of " << x[i];
  }
}

// Near a zero the result is tiny, so any error in reducing the angle would swamp it.
TEST_P(MathTest, SinesAreWithinAUnitNextToMultiplesOfHalfPi) {
  std::vector<float> x;
  for (int64_t count = 1; count < int64_t{1} << 40; count += 1 + count / 2000)
    x.push_back(static_cast<float>(static_cast<double>(count) * std::numbers::pi / 2));
  for (const MathFunction function : {MathFunction::kSin, MathFunction::kCos}) {
    const std::vector<float> y =
        Checked(x, [&](const MathKernels& kernels, const float* in, float* out) {
          kernels.apply(function, 0, in, std::ssize(x), out);
        });
    for (size_t i = 0; i < x.size(); ++i) {
      const double phase = x[i];
      ASSERT_TRUE(
          WithinAUnit(y[i], function == MathFunction::kSin ? std::sin(phase) : std::cos(phase)))
          << phase;
    }
  }
}

TEST_P(MathTest, PowersHaveTheSpecialCasesOfC) {
  std::vector<float> x = AllSorts();
  x.resize(15'001);
  for (const double exponent : {0.0, 1.0, 3.0, -3.0, 4.0, 0.5, -1.7, 1e30, double{INFINITY},
                                -double{INFINITY}, double{NAN}}) {
    const GuardedArray<double> exponents(std::vector<double>(x.size(), exponent), Guard::kAfter);
    const std::vector<float> y =
        Checked(x, [&](const MathKernels& kernels, const float* in, float* out) {
          kernels.power(in, exponents.data(), std::ssize(x), out);
        });
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_TRUE(WithinAUnit(y[i], std::pow(double{x[i]}, exponent)))
          << x[i] << " to the " << exponent;
  }
}

TEST_P(MathTest, SoftmaxIsRightForEveryWidthAndKeepsNan) {
  Random random(5);
  for (int64_t columns = 1; columns <= 70; ++columns) {
    std::vector<float> x = random.Gaussians(3 * columns, 10);
    for (float& value : x) value -= 1000;
    x[columns + random.Int(0, columns - 1)] = NAN;
    const std::vector<float> y =
        Checked(x, [&](const MathKernels& kernels, const float* in, float* out) {
          kernels.softmax(in, 3, columns, out);
        });
    for (int64_t i = 0; i < 3 * columns; ++i) {
      double sum = 0;
      for (int64_t k = 0; k < columns; ++k)
        sum += std::exp(double{x[i / columns * columns + k]} - x[i]);
      ASSERT_THAT(y[i], testing::NanSensitiveFloatNear(1 / sum, 1e-6F)) << columns;
    }
  }
}

TEST_P(MathTest, ANormalValueDependsOnlyOnItsKeyAndPlace) {
  const auto draw = [](uint64_t key, int64_t count) {
    return Checked(std::vector<float>(count), [=](const MathKernels& kernels, const float* /*in*/,
                                                  float* out) { kernels.normal(key, count, out); });
  };
  const std::vector<float> all = draw(9, 1000);
  for (int64_t count = 0; count < 40; ++count)
    EXPECT_EQ(draw(9, count), std::vector(all.begin(), all.begin() + count));
  EXPECT_NE(draw(10, 1000), all);
}

LANEWISE_TEST_ON_EVERY_ISA(MathTest);

}  // namespace
}  // namespace lanewise
