#include "kernels/ops/elementwise/elementwise.h"

#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/wide_floats.h"

namespace lanewise {
namespace {

using enum ElementwiseOp;

template <typename T>
T Reference(ElementwiseOp op, T a, T b) {
  const T results[] = {a * a, a * b, a + b, a - b, LeastOf(a, b), MostOf(a, b)};
  return results[static_cast<int>(op)];
}

class ElementwiseTest : public IsaTest {
 protected:
  // `repeated` says which operand is a single value that is broadcast: 0 for neither, 1 for a and 2
  // for b.
  template <typename T>
  void Compare(ElementwiseOp op, int64_t count, int repeated) {
    const std::vector<T> a = Extreme<T>(random_, repeated == 1 ? 1 : count);
    const std::vector<T> b = Extreme<T>(random_, repeated == 2 ? 1 : count);
    std::vector<T> expected(count);
    for (int64_t i = 0; i < count; ++i)
      expected[i] = Reference(op, a[i % a.size()], b[i % b.size()]);
    const Guard guard = count % 3 == 0 ? Guard::kBefore : Guard::kAfter;
    const GuardedTensor first(TensorOf(a, repeated == 1 ? Shape{} : Shape{count}), guard);
    const GuardedTensor second(TensorOf(b, repeated == 2 ? Shape{} : Shape{count}), guard);
    ElementwiseInput input = {op, first.view()};
    if (op != kSquare) input.b = second.view();
    const GuardedArray<T> y(count, guard);
    ASSERT_TRUE(ElementwiseInto(input, {reinterpret_cast<char*>(y.data()), count * sizeof(T)},
                                pool_, options_)
                    .ok());
    ASSERT_EQ(Exactly(y.ToVector()), Exactly(expected))
        << "op " << static_cast<int>(op) << ", count " << count << ", repeated " << repeated;
  }

  Random random_{80};
  ThreadPool pool_{3};
  const RunOptions options_ = {.isa = GetParam()};
};
LANEWISE_TEST_ON_EVERY_ISA(ElementwiseTest);

TEST_P(ElementwiseTest, MatchesPlainArithmeticAtEveryLength) {
  for (const ElementwiseOp op : {kSquare, kMultiply, kAdd, kSubtract, kMin, kMax}) {
    for (int repeated = 0; repeated < (op == kSquare ? 1 : 3); ++repeated) {
      for (int64_t count = 0; count < 70; ++count) {
        Compare<float>(op, count, repeated);
        Compare<double>(op, count, repeated);
      }
    }
  }
}

TEST_P(ElementwiseTest, LongTensorsAreSplitWithoutGaps) {
  Compare<float>(kSquare, 65536, 0);
  Compare<float>(kMax, 140'001, 0);
  Compare<double>(kSubtract, 70'003, 1);
  Compare<double>(kMin, 33'000, 2);
}

TEST_P(ElementwiseTest, AScalarIsRoundedFirstAndTheOutputMayBeAnInput) {
  std::vector<float> a = Ordinary<float>(random_, 100'000);
  std::vector<float> expected = a;
  for (float& value : expected) value *= 0.1F;
  const ElementwiseInput input = {
      .op = kMultiply, .a = TensorView::Of<float>(a, {4, 25'000}), .scalar = 0.1};
  const Tensor y = Elementwise(input, pool_, options_).value();
  EXPECT_EQ(y.shape, input.a.shape);
  EXPECT_EQ(BitsOf(y.values<float>()), BitsOf(expected));
  ASSERT_TRUE(
      ElementwiseInto(input, {reinterpret_cast<char*>(a.data()), 400'000}, pool_, options_).ok());
  EXPECT_EQ(BitsOf(a), BitsOf(expected));
}

TEST(ElementwiseInputTest, NamesTheCause) {
  ThreadPool pool(1);
  const Tensor a = Tensor::Zeros(DType::kF32, {2, 3});
  const auto with = [&](DType dtype, const Shape& shape) {
    return Elementwise({kAdd, a.view(), Tensor::Zeros(dtype, shape).view()}, pool);
  };
  EXPECT_INVALID(with(DType::kF32, {3, 2}), "b: got shape [3, 2], expected [2, 3] as a has, or []");
  EXPECT_INVALID(with(DType::kF64, {2, 3}), "b: got f64, expected f32 as a is");
  EXPECT_INVALID(Elementwise({kSquare, Tensor::Zeros(DType::kF16, {2}).view()}, pool),
                 "a: got f16, expected f32 or f64");
  EXPECT_INVALID(Elementwise({kAdd, a.view()}, pool), "add got neither b nor scalar");
  EXPECT_INVALID(Elementwise({kAdd, a.view(), a.view(), 1}, pool), "both b and scalar");
  EXPECT_INVALID(Elementwise({kSquare, a.view(), a.view()}, pool), "square takes only a");
  EXPECT_INVALID(Elementwise({kAdd, a.view(), {}, 1e300}, pool),
                 "scalar: the value 1e+300 overflows f32");
  EXPECT_INVALID(ElementwiseInto({kSquare, a.view()}, {}, pool), "y: got 0 bytes, expected 24");
  EXPECT_INVALID(ElementwiseOpNamed("divide"), "expected one of square, multiply");
  EXPECT_EXHAUSTED(Elementwise({kSquare, a.view()}, pool, {.limits = {.output_bytes = 23}}),
                   "output");
}

}  // namespace
}  // namespace lanewise
