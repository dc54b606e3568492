#include "kernels/ops/matmul/matmul.h"

#include <array>

#include "kernels/ops/dense/dense.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/wide_floats.h"

namespace lanewise {
namespace {

// Returns a batch of [rows][columns] matrices, with each one transposed if `flip` is true.
std::vector<float> Stored(const std::vector<float>& values, int64_t rows, int64_t columns,
                          bool flip) {
  std::vector<float> stored = values;
  for (int64_t i = 0; flip && i < std::ssize(values); ++i) {
    const int64_t within = i % (rows * columns);
    stored[i - within + within % columns * rows + within / columns] = values[i];
  }
  return stored;
}

class MatmulTest : public IsaTest {
 protected:
  using Batch = std::array<int64_t, 2>;

  // Bits 0, 1 and 2 of each of `layouts` are transpose_a, transpose_b and column_major.
  void Compare(int64_t m, int64_t k, int64_t n, const std::vector<int>& layouts,
               Batch of_a = {1, 1}, Batch of_b = {1, 1}) {
    const std::vector<float> a = random_.Gaussians(of_a[0] * of_a[1] * m * k);
    const std::vector<float> b = random_.Gaussians(of_b[0] * of_b[1] * k * n);
    const Shape shape = {std::max(of_a[0], of_b[0]), std::max(of_a[1], of_b[1]), m, n};
    std::vector<float> expected;
    for (int64_t p = 0; p < shape[0]; ++p) {
      for (int64_t q = 0; q < shape[1]; ++q) {
        const float* left = &a[(p % of_a[0] * of_a[1] + q % of_a[1]) * m * k];
        const float* right = &b[(p % of_b[0] * of_b[1] + q % of_b[1]) * k * n];
        for (int64_t i = 0; i < m * n; ++i) {
          float sum = 0;
          for (int64_t j = 0; j < k; ++j)
            sum = std::fma(left[i / n * k + j], right[j * n + i % n], sum);
          expected.push_back(sum);
        }
      }
    }
    for (const int layout : layouts) {
      const bool by_columns = (layout & 4) != 0;
      const auto operand = [&](const std::vector<float>& values, Batch batch, int64_t rows,
                               int64_t columns, bool transposed) {
        return GuardedTensor(TensorOf(Stored(values, rows, columns, transposed != by_columns),
                                      {batch[0], batch[1], transposed ? columns : rows,
                                       transposed ? rows : columns}),
                             k % 3 == 0 ? Guard::kBefore : Guard::kAfter);
      };
      const bool transpose_a = (layout & 1) != 0;
      const bool transpose_b = (layout & 2) != 0;
      const Tensor y =
          Run({operand(a, of_a, m, k, transpose_a).view(),
               operand(b, of_b, k, n, transpose_b).view(), transpose_a, transpose_b, by_columns});
      ASSERT_EQ(y.shape, shape);
      ASSERT_EQ(BitsOf(y.values<float>()), BitsOf(Stored(expected, m, n, by_columns)))
          << m << "x" << k << "x" << n << ", layout " << layout;
    }
  }

  Tensor Run(const MatmulInput& input) {
    return Matmul(input, ++calls_ % 3 == 0 ? alone_ : pool_, {.isa = GetParam()}).value();
  }

  const std::vector<int> every_layout_ = {0, 1, 2, 3, 4, 5, 6, 7};
  Random random_{82};
  ThreadPool pool_{3};
  ThreadPool alone_{1};
  int calls_ = 0;
};
LANEWISE_TEST_ON_EVERY_ISA(MatmulTest);

TEST_P(MatmulTest, IsOneChainInEveryLayoutAtRaggedSizes) {
  for (const int64_t m : {1, 2, 8, 9, 16, 17, 35}) {
    for (const int64_t k : {1, 7, 16, 41}) {
      for (const int64_t n : {1, 3, 9, 16, 53}) Compare(m, k, n, every_layout_);
    }
  }
}

TEST_P(MatmulTest, IsOneChainWhenRowsLieFarApart) {
  // For k = 531 Compare starts the matrices on a page boundary, and for k = 533 it starts them at
  // an address that is not aligned to a vector.
  for (const int64_t k : {531, 533}) {
    for (const int64_t m : {1, 5}) Compare(m, k, 523, every_layout_);
  }
}

TEST_P(MatmulTest, IsOneChainWhenRowsShareCacheSets) {
  for (const int64_t k : {512, 1536}) {
    for (const int64_t m : {1, 2, 3}) Compare(m, k, 45, every_layout_);
  }
}

TEST_P(MatmulTest, BroadcastsBatches) {
  for (const auto& [m, n] : {std::pair{1, 5}, {3, 1}, {18, 19}}) {
    Compare(m, 6, n, every_layout_, {2, 3}, {2, 3});
    Compare(m, 6, n, every_layout_, {2, 3}, {1, 1});
    Compare(m, 6, n, every_layout_, {1, 1}, {1, 4});
    Compare(m, 6, n, every_layout_, {2, 1}, {1, 3});
  }
}

TEST_P(MatmulTest, SpansPanelsSlicesAndBlocks) {
  Compare(17, 1100, 150, {0, 3});
  Compare(200, 40, 300, {1, 2});
  Compare(23, 1100, 128, {0});
  Compare(3, 70, 3000, {0, 2});
  Compare(1500, 130, 1, {0, 1});
  Compare(700, 131, 7, {0, 1, 2});
  Compare(16, 9, 257, {0});
  Compare(2, 160, 160, {0, 2});
  Compare(9, (1 << 18) + 1, 9, {2});
}

TEST_P(MatmulTest, AgreesWithDenseOnFullRangeValuesWhateverTheRows) {
  constexpr int64_t kRows = 20;
  std::vector<float> a = Extreme<float>(random_, kRows * 3);
  std::vector<float> b = Ordinary<float>(random_, 40 * 3);
  std::fill_n(a.begin(), 3, -1e-30F);  // The sum of these products underflows to -0.
  std::fill_n(b.begin(), 3, 1e-30F);
  const TensorView weights = TensorView::Of<float>(b, {40, 3});
  const Dense dense = Dense::Pack({weights}, {.isa = GetParam()}).value();
  for (const int64_t rows : {int64_t{1}, kRows}) {
    const TensorView x =
        TensorView::Of<float>({a.data(), static_cast<size_t>(rows * 3)}, {rows, 3});
    const auto expected = Exactly(dense.Apply({x}, pool_).value().values<float>());
    EXPECT_EQ(Exactly(Run({.a = x, .b = weights, .transpose_b = true}).values<float>()), expected);
    EXPECT_EQ(
        Exactly(Run({x, TensorView::Of<float>(Stored(b, 40, 3, true), {3, 40})}).values<float>()),
        expected);
  }
}

TEST(MatmulInputTest, EmptyAndMismatched) {
  ThreadPool pool(1);
  const auto multiply = [&](const Shape& a, const Shape& b, DType dtype = DType::kF32) {
    return Matmul({Tensor::Zeros(DType::kF32, a).view(), Tensor::Zeros(dtype, b).view()}, pool);
  };
  EXPECT_THAT(multiply({2, 0}, {0, 1}).value().values<float>(), testing::ElementsAre(0, 0));
  EXPECT_EQ(multiply({0, 2, 3}, {3, 4}).value().shape, Shape({0, 2, 4}));
  EXPECT_INVALID(multiply({2, 3}, {4, 5}),
                 "b: got shape [4, 5], expected [..., 3, N] for a of shape [2, 3]");
  EXPECT_INVALID(multiply({2, 2, 3}, {3, 3, 4}), "leading axes that broadcast");
  EXPECT_INVALID(multiply({3}, {3, 4}), "a: got shape [3], expected at least two axes");
  EXPECT_INVALID(multiply({2, 3}, {3, 4}, DType::kF64), "b: got f64, expected f32");
  EXPECT_EXHAUSTED(multiply({1 << 20, 0}, {0, 1 << 20}), "output");
  EXPECT_EXHAUSTED(multiply({1 << 15, 1}, {1, 1 << 15}), "output");
}

}  // namespace
}  // namespace lanewise
