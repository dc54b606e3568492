// The kernels of a norm along time, against f64 and bit for bit against the scalar set.
#include "kernels/ops/moments/kernel_table.h"
#include "kernels/ops/values/kernel_table.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/reference.h"

namespace lanewise {
namespace {

class MomentsTest : public IsaTest {};

TEST_P(MomentsTest, SummariesAreRightAtEveryWidthSizeAndOffset) {
  Random random(1);
  for (int64_t columns = 1; columns <= 85; ++columns) {
    const int64_t rows = columns % 5 == 0 ? 1 : random.Int(2, 64);
    std::vector<float> x = random.Gaussians(rows * columns, 1);
    for (int64_t i = 0; i < rows * columns; ++i) {
      const auto column = static_cast<int>(i % columns);
      x[i] = std::ldexp(x[i] + static_cast<float>(column % 3 * 3000), column - 42);
    }
    const GuardedArray<float> in(x, columns % 2 == 0 ? Guard::kAfter : Guard::kBefore);
    const GuardedArray<float> summary(2 * columns, Guard::kAfter);
    MomentKernelsFor(Isa::kScalar).summarize(in.data(), rows, columns, summary.data());
    const std::vector<float> scalar = summary.ToVector();
    MomentKernelsFor(GetParam()).summarize(in.data(), rows, columns, summary.data());
    ASSERT_EQ(BitsOf(summary.ToVector()), BitsOf(scalar)) << columns;
    for (int64_t column = 0; column < columns; ++column) {
      double mean = 0;
      double squares = 0;
      for (int64_t row = 0; row < rows; ++row)
        mean += x[row * columns + column] / static_cast<double>(rows);
      for (int64_t row = 0; row < rows; ++row)
        squares += std::pow(x[row * columns + column] - mean, 2);
      ASSERT_NEAR(summary[column], mean, 1e-7 * std::abs(mean) + 1e-6 * std::sqrt(squares));
      ASSERT_NEAR(summary[columns + column], squares, 2e-5 * squares);
    }
  }
}

TEST_P(MomentsTest, StandardizingRoundsEachOperationAndHasTheSameSnake) {
  Random random(2);
  constexpr int64_t kRows = 3;
  for (int64_t columns = 1; columns <= 50; ++columns) {
    const auto some = [&](int64_t rows, float size) {
      return random.Gaussians(rows * columns, size);
    };
    const GuardedArray<float> x(some(kRows, std::ldexp(1.0F, 2 * static_cast<int>(columns) - 50)),
                                Guard::kAfter);
    const GuardedArray<float> norm(some(3, 2), Guard::kAfter);
    const GuardedArray<float> frequency(some(1, 5), Guard::kAfter);
    const GuardedArray<float> gain(some(1, 1), Guard::kAfter);
    const GuardedArray<float> y(kRows * columns, Guard::kAfter);
    std::vector<float> expected(kRows * columns);
    for (int64_t i = 0; i < kRows * columns; ++i)
      expected[i] = (x[i] - norm[i % columns]) * norm[columns + i % columns] +
                    norm[2 * columns + i % columns];
    const MomentKernels& kernels = MomentKernelsFor(GetParam());
    kernels.standardize({x.data(), kRows, columns, norm.data(), nullptr, nullptr, y.data()});
    ASSERT_EQ(BitsOf(y.ToVector()), BitsOf(expected)) << columns;
    ValueKernelsFor(Isa::kScalar)
        .snake({expected.data(), kRows, columns, frequency.data(), gain.data(), expected.data()});
    kernels.standardize(
        {x.data(), kRows, columns, norm.data(), frequency.data(), gain.data(), x.data()});
    ASSERT_EQ(BitsOf(x.ToVector()), BitsOf(expected)) << columns;
  }
}

LANEWISE_TEST_ON_EVERY_ISA(MomentsTest);

}  // namespace
}  // namespace lanewise
