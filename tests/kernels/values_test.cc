// Conversions, transposes and activations.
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
      const double bound = ActivationError(std::clamp<double>(x[i], -16, std::max(y[i], 16.0F)));
      ASSERT_NEAR(y[i], Activated(activation, x[i]), bound)
          << ActivationName(activation) << " " << x[i];
    }
    EXPECT_EQ(BitsOf(y), BitsOf(Activate(Isa::kScalar, activation, x)));
    const std::vector<float> special = Activate(GetParam(), activation, {NAN, INFINITY});
    EXPECT_TRUE(std::isnan(special[0]));
    EXPECT_EQ(special[1], activation == Activation::kTanh ? 1 : INFINITY);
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

LANEWISE_TEST_ON_EVERY_ISA(ValuesTest);

}  // namespace
}  // namespace lanewise
