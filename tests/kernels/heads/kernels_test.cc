// Each kernel alone, against plain loops, with every array ending or starting at a guard page.
#include <algorithm>

#include "kernels/ops/heads/kernel_table.h"
#include "tests/kernels/heads/problems.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"

namespace lanewise {
namespace {

class HeadKernelsTest : public IsaTest {
 protected:
  // Alternates the side of the guard page, so that a loop of cases covers both ends of an array.
  Guard NextGuard() { return ++cases_ % 2 == 0 ? Guard::kBefore : Guard::kAfter; }

  const HeadKernels& kernels_ = HeadKernelsFor(GetParam());
  Random random_{1};
  int cases_ = 0;
};

TEST_P(HeadKernelsTest, ScanFollowsTheDocumentedOrder) {
  for (int trial = 0; trial < 180; ++trial) {
    const Guard guard = NextGuard();
    const DType dtype = kFloatTypes[trial % 3];
    const int rows = random_.Int(1, 19);
    const int queries = trial % 5 < 2 ? 1 : random_.Int(2, 9);
    const int width = 16 * random_.Int(1, 9);
    std::vector<float> w = random_.Gaussians(rows * width);
    for (float& value : w) value = std::ldexp(value, random_.Int(-24, 14));
    const Tensor stored = RoundTo(dtype, w, {rows, width});
    const GuardedArray<char> weights(stored.bytes.data(), std::ssize(stored.bytes), guard);
    const GuardedArray<float> bias(random_.Gaussians(rows), guard);
    const GuardedArray<float> x(random_.Gaussians(queries * width), guard);
    const bool listed = random_.Int(0, 1) == 1;
    const GuardedArray<int32_t> ids(rows, guard);
    for (int i = 0; i < rows; ++i) ids[i] = listed ? random_.Int(0, rows - 1) : i;
    const GuardedArray<float> scores(queries * rows, guard);

    kernels_.scan({dtype, weights.data(), bias.data(), width, listed ? ids.data() : nullptr, rows,
                   x.data(), queries, scores.data(), rows});
    std::vector<float> expected(queries * rows);
    for (int i = 0; i < queries * rows; ++i) {
      const int id = ids[i % rows];
      expected[i] = ReferenceScore(&w[id * width], &x[i / rows * width], width, bias[id]);
    }
    ASSERT_EQ(BitsOf(scores.ToVector()), BitsOf(expected)) << "trial " << trial;
  }
}

TEST_P(HeadKernelsTest, ScanSumsF16InF32) {
  const std::vector<F16> weights(4096, {Encode16(DType::kF16, 32)});
  const std::vector<float> x(4096, 32);
  const float bias = 0;
  float score = 0;
  kernels_.scan({DType::kF16, weights.data(), &bias, 4096, nullptr, 1, x.data(), 1, &score, 1});
  EXPECT_EQ(score, 4194304);
}

// Reads one 6-bit code from the screen's packed layout, as kernel_table.h describes it.
int CoarseCode(const uint8_t* codes, int64_t width, int64_t row, int64_t column) {
  const uint8_t* at =
      codes + (row / 16 * (width / 16) + column / 16) * 192 + row % 16 * 4 + column % 4;
  const int64_t line = column % 16 / 4;
  return line < 3 ? at[64 * line] % 64 : at[0] / 64 * 16 + at[64] / 64 * 4 + at[128] / 64;
}

TEST_P(HeadKernelsTest, CoarseDotsAreExact) {
  for (int trial = 0; trial < 3 * kMaxDigitRows; ++trial) {
    const Guard guard = NextGuard();
    const int digit_rows = trial / 3 + 1;
    const int even_rows = digit_rows + digit_rows % 2;
    const int rows = 16 * random_.Int(digit_rows < 3 ? 9 : 1, digit_rows < 5 ? 19 : 5);
    const int width = 16 * random_.Int(1, 5);
    const bool extreme = trial % 3 == 0;  // These trials use the values that would saturate first.
    const GuardedArray<uint8_t> codes(rows * width * 6 / 8, guard);
    for (int i = 0; !extreme && i < rows * width * 6 / 8; ++i) codes[i] = random_.Int(0, 255);
    const GuardedArray<int8_t> digits(even_rows * width, guard);
    for (int i = 0; i < even_rows * width; ++i) {
      digits[i] = extreme ? 127 - 254 * (i / width % 2) : random_.Int(-127, 127);
    }
    const GuardedArray<int8_t> panel(even_rows * width, guard);
    const GuardedArray<int32_t> dots(even_rows * rows, guard);

    kernels_.interleave(digits.data(), width, digit_rows, width, panel.data());
    kernels_.coarse_dots(
        {codes.data(), rows / 16, width, panel.data(), digit_rows, dots.data(), rows});
    for (int i = 0; i < digit_rows * rows; ++i) {
      int64_t expected = 0;
      for (int k = 0; k < width; ++k) {
        expected += CoarseCode(codes.data(), width, i % rows, k) * digits[i / rows * width + k];
      }
      ASSERT_EQ(dots[i], expected) << "trial " << trial << ", dot " << i;
    }
  }
}

TEST_P(HeadKernelsTest, QuerySumsCountEveryLane) {
  constexpr int kWidth = 48;
  for (int at = 0; at < kWidth; ++at) {
    const Guard guard = NextGuard();
    const GuardedArray<float> mean(std::vector<float>(kWidth, 3), guard);
    const GuardedArray<float> scale(std::vector<float>(kWidth, 2), guard);
    const GuardedArray<float> x(std::vector<float>(kWidth, 0), guard);
    const GuardedArray<float> y(kWidth, guard);
    const GuardedArray<int8_t> digits(kWidth, guard);
    x[at] = -127.25;
    const ScaledSums scaled = kernels_.scale_query(
        {.mean = mean.data(), .column_scale = scale.data(), .width = kWidth}, x.data(), y.data());
    EXPECT_EQ(scaled.max_abs, 254.5);
    EXPECT_EQ(scaled.square_sum, 254.5 * 254.5);
    EXPECT_EQ(scaled.mean_dot, -381.75);
    EXPECT_EQ(scaled.mean_abs, 381.75);

    const DigitSums rest = kernels_.take_digits(y.data(), kWidth, 2, digits.data());
    EXPECT_EQ(rest.sum, -127);
    EXPECT_EQ(rest.max_abs, 0.5);
    EXPECT_EQ(rest.square_sum, 0.25);
    for (int k = 0; k < kWidth; ++k) EXPECT_EQ(digits[k], k == at ? -127 : 0);
  }
}

TEST_P(HeadKernelsTest, SelectionFindsAValueAtEveryPosition) {
  constexpr int kCount = 176;
  constexpr int kPeriod = 64;
  for (int at = 0; at < kCount; ++at) {
    const Guard guard = NextGuard();
    const GuardedArray<float> values(std::vector<float>(kCount, -2), guard);
    values[at] = -1;
    const GuardedArray<float> maxima(kPeriod, guard);
    kernels_.fold_max(values.data(), kCount, kPeriod, maxima.data());
    for (int j = 0; j < kPeriod; ++j) ASSERT_EQ(maxima[j], j == at % kPeriod ? -1 : -2);

    const GuardedArray<int32_t> ids(kCount, guard);
    ASSERT_EQ(kernels_.collect(values.data(), kCount, -1, ids.data()), 1);
    ASSERT_EQ(ids[0], at);
    ASSERT_EQ(kernels_.collect(values.data(), kCount, -2, ids.data()), kCount);
    ASSERT_EQ(ids[at], at);
  }
}

LANEWISE_TEST_ON_EVERY_ISA(HeadKernelsTest);

}  // namespace
}  // namespace lanewise
