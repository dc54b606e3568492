// Conversions, transposes, activations, gates and norms.
#include "kernels/ops/values/values.h"

#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

class ValuesTest : public IsaTest {
 protected:
  static std::vector<float> Activate(Isa isa, Activation activation, std::vector<float> x) {
    ValueKernelsFor(isa).finish({.sums = x.data(),
                                 .rows = 1,
                                 .columns = std::ssize(x),
                                 .activation = activation,
                                 .out = {DType::kF32, x.data(), 0}});
    return x;
  }

  std::vector<uint16_t> Narrowed(DType dtype, const std::vector<float>& x) const {
    std::vector<uint16_t> bits(x.size());
    kernels_.copy({DType::kF32, x.data(), 0}, 1, std::ssize(x), {dtype, bits.data(), 0});
    return bits;
  }

  const ValueKernels& kernels_ = ValueKernelsFor(GetParam());
  Random random_{7};
};

TEST_P(ValuesTest, ActivationsAreAccurateAndTheSameEverywhere) {
  std::vector<float> x = {0, -0.0F, 3e38F, -3e38F};
  for (int i = -10000; i < 10000; ++i) x.push_back(static_cast<float>(i) * 0.0016F);
  for (int i = 0; i < 4000; ++i)
    x.push_back(std::ldexp(random_.Gaussian(), random_.Int(-100, 100)));
  for (int a = 0; a < kActivationCount; ++a) {
    const auto activation = static_cast<Activation>(a);
    const std::vector<float> y = Activate(GetParam(), activation, x);
    for (size_t i = 0; i < x.size(); ++i) {
      const double bound =
          ActivationError(activation, std::clamp<double>(x[i], -16, std::max(y[i], 16.0F)));
      ASSERT_NEAR(y[i], Activated(activation, x[i]), bound)
          << ActivationName(activation) << " " << x[i];
    }
    EXPECT_EQ(BitsOf(y), BitsOf(Activate(Isa::kScalar, activation, x)));
    const std::vector<float> special = Activate(GetParam(), activation, {NAN, INFINITY});
    EXPECT_TRUE(std::isnan(special[0]));
    EXPECT_EQ(special[1],
              activation == Activation::kTanh || activation == Activation::kSigmoid ? 1 : INFINITY);
  }
}

TEST_P(ValuesTest, SnakeIsAccurateAtLargePhasesAndTheSameEverywhere) {
  for (int trial = 0; trial < 40; ++trial) {
    const Guard guard = trial % 2 == 0 ? Guard::kBefore : Guard::kAfter;
    const int64_t rows = random_.Int(1, 9);
    const int64_t columns = random_.Int(1, 70);
    const float size = trial == 0 ? 1e30F : trial % 4 == 1 ? 1e5F : 3;
    const GuardedArray<float> x(random_.Gaussians(rows * columns), guard);
    const GuardedArray<float> frequency(random_.Gaussians(columns, size), guard);
    const GuardedArray<float> gain(random_.Gaussians(columns), guard);
    const auto snake = [&](Isa isa) {
      const GuardedArray<float> y(rows * columns, guard);
      ValueKernelsFor(isa).snake(
          {x.data(), rows, columns, frequency.data(), gain.data(), y.data()});
      return y.ToVector();
    };
    const std::vector<float> y = snake(GetParam());
    ASSERT_EQ(BitsOf(y), BitsOf(snake(Isa::kScalar)));
    for (int64_t i = 0; i < rows * columns; ++i) {
      const double sine = std::sin(double{x[i] * frequency[i % columns]});
      // In trial 0 the phase is too large to keep any fraction, so the squared sine may be anything
      // from 0 to 1.
      const double error = (trial == 0 ? 1.001 : 6e-7) * std::abs(gain[i % columns]);
      ASSERT_NEAR(y[i], x[i] + gain[i % columns] * sine * sine, error + 1e-7 * std::abs(y[i]));
    }
  }
}

TEST_P(ValuesTest, NarrowsToNearestWithTiesToEven) {
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const int infinity = dtype == DType::kF16 ? 0x7C00 : 0x7F80;
    std::vector<float> x = {INFINITY, -3.4e38F};
    std::vector<uint16_t> expected = {static_cast<uint16_t>(infinity),
                                      static_cast<uint16_t>(infinity | 0x8000)};
    for (int bits = 0; bits < infinity; ++bits) {
      const float low = Decode16(dtype, bits);
      const float gap =
          bits + 1 < infinity ? Decode16(dtype, bits + 1) - low : low - Decode16(dtype, bits - 1);
      const float middle = low + gap / 2;
      x.insert(x.end(),
               {-low, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, INFINITY)});
      for (const int each : {bits | 0x8000, bits, bits + bits % 2, bits + 1})
        expected.push_back(each);
    }
    EXPECT_EQ(Narrowed(dtype, x), expected);
    for (const uint16_t bits :
         Narrowed(dtype, {NAN, std::bit_cast<float>(0x7F800001), std::bit_cast<float>(-1)})) {
      EXPECT_GT(bits & 0x7FFF, infinity);
    }
  }
}

TEST_P(ValuesTest, CopiesAndTransposesRaggedMatrices) {
  for (int trial = 0; trial < 120; ++trial) {
    const Guard guard = trial % 2 == 0 ? Guard::kBefore : Guard::kAfter;
    const DType narrow = kFloatTypes[trial % 3];
    const int rows = random_.Int(1, 40);
    const int columns = trial < 24 ? 1 << (trial / 6) : random_.Int(1, 40);
    std::vector<float> values = random_.Gaussians(rows * columns);
    const Tensor original = RoundTo(narrow, values, {rows, columns});
    const GuardedTensor from(original, guard);
    const GuardedArray<float> wide(rows * columns, guard);
    const GuardedArray<char> back(std::ssize(original.bytes), guard);

    kernels_.transpose({narrow, from.view().bytes.data(), columns}, rows, columns,
                       {DType::kF32, wide.data(), rows});
    for (int i = 0; i < rows * columns; ++i)
      ASSERT_EQ(wide[i % columns * rows + i / columns], values[i]);
    kernels_.transpose({DType::kF32, wide.data(), rows}, columns, rows,
                       {narrow, back.data(), columns});
    ASSERT_EQ(std::string(back.data(), original.bytes.size()), original.bytes);
    kernels_.copy({narrow, back.data(), columns}, rows, columns,
                  {DType::kF32, wide.data(), columns});
    ASSERT_EQ(wide.ToVector(), values);
  }
}

TEST_P(ValuesTest, GatesRaggedRowsByAScaleForEach) {
  for (int trial = 0; trial < 40; ++trial) {
    const Guard guard = trial % 2 == 0 ? Guard::kBefore : Guard::kAfter;
    const int rows = random_.Int(1, 9);
    const int columns = random_.Int(1, 70);
    const GuardedArray<float> x(random_.Gaussians(rows * 2 * columns, 3), guard);
    const GuardedArray<float> y(rows * columns, guard);
    kernels_.finish({.sums = x.data(),
                     .sums_stride = 2 * columns,
                     .rows = rows,
                     .columns = columns,
                     .activation = Activation::kSilu,
                     .scale = x.data() + columns,
                     .out = {DType::kF32, y.data(), columns},
                     .scale_stride = 2 * columns});
    const std::vector<float> activated = Activate(Isa::kScalar, Activation::kSilu, x.ToVector());
    for (int i = 0; i < rows * columns; ++i) {
      const int at = i + i / columns * columns;
      ASSERT_EQ(y[i], activated[at] * x[at + columns]);
    }
  }
}

TEST_P(ValuesTest, NormsAreAccurateAndTheSameEverywhere) {
  for (int trial = 0; trial < 96; ++trial) {
    const Guard guard = trial % 3 == 0 ? Guard::kBefore : Guard::kAfter;
    const int columns = trial < 8 ? 1 << trial : random_.Int(1, 300);
    const float size = std::ldexp(1.0F, random_.Int(-30, 30));
    // A mean far from zero is what a sum of squares in one pass gets wrong.
    const float offset = trial % 5 == 0 ? 1000 : 0;
    std::vector<float> values = random_.Gaussians(2 * columns, size);
    for (float& value : values) value += offset * size;
    const GuardedArray<float> x(values, guard);
    const GuardedArray<float> weight(random_.Gaussians(columns), guard);
    const GuardedArray<float> bias(random_.Gaussians(columns), guard);
    const GuardedArray<float> y(2 * columns, guard);
    NormalizeArgs args = {.x = x.data(),
                          .x_stride = columns,
                          .rows = 2,
                          .columns = columns,
                          .centred = trial % 2 == 0,
                          .epsilon = 0.1F * size * size,
                          .weight = trial / 2 % 2 == 0 ? weight.data() : nullptr,
                          .bias = trial / 4 % 2 == 0 ? bias.data() : nullptr,
                          .y = y.data(),
                          .y_stride = columns};
    kernels_.normalize(args);
    for (const int first : {0, columns}) {
      double mean = 0;
      double variance = 0;
      for (int c = 0; args.centred && c < columns; ++c) mean += double{x[first + c]} / columns;
      for (int c = 0; c < columns; ++c) variance += std::pow(x[first + c] - mean, 2) / columns;
      for (int c = 0; c < columns; ++c) {
        const double scale = args.weight != nullptr ? weight[c] : 1;
        const double expected = (x[first + c] - mean) / std::sqrt(variance + args.epsilon) * scale +
                                (args.bias != nullptr ? bias[c] : 0);
        ASSERT_NEAR(y[first + c], expected, 1e-6 * (1 + (4 + offset) * std::abs(scale))) << trial;
      }
    }
    args.y = x.data();
    ValueKernelsFor(Isa::kScalar).normalize(args);
    ASSERT_EQ(BitsOf(x.ToVector()), BitsOf(y.ToVector()));
  }
}

LANEWISE_TEST_ON_EVERY_ISA(ValuesTest);

}  // namespace
}  // namespace lanewise
