#include "kernels/ops/reduce/reduce.h"

#include <algorithm>
#include <numeric>

#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"
#include "tests/support/wide_floats.h"

namespace lanewise {
namespace {

// Sums the values in the order that docs/vector.md defines.
template <typename T>
T SumOf(const std::vector<T>& values) {
  std::vector<T> sums;
  for (size_t first = 0; first < values.size(); first += 1024) {
    std::vector<T> lanes(64 / sizeof(T));
    for (size_t i = first; i < std::min(first + 1024, values.size()); ++i)
      lanes[i % lanes.size()] += values[i];
    for (size_t half = lanes.size() / 2; half > 0; half /= 2) {
      for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
    }
    sums.push_back(lanes[0]);
  }
  return sums.size() == 1 ? sums[0] : SumOf(sums);
}

template <typename T>
void AppendReference(ReduceOp op, std::vector<T> a, const T* b, T threshold,
                     std::vector<double>& y) {
  if (op == ReduceOp::kSumSquares)
    std::transform(a.begin(), a.end(), a.begin(), [](T x) { return x * x; });
  if (op == ReduceOp::kSum || op == ReduceOp::kSumSquares) return y.push_back(SumOf(a));
  if (op == ReduceOp::kMax || op == ReduceOp::kMin)
    return y.push_back(
        std::accumulate(a.begin(), a.end(), a[0], op == ReduceOp::kMax ? MostOf<T> : LeastOf<T>));
  if (op == ReduceOp::kArgmax) {
    const auto nan = std::find_if(a.begin(), a.end(), [](T x) { return std::isnan(x); });
    return y.push_back((nan != a.end() ? nan : std::max_element(a.begin(), a.end())) - a.begin());
  }
  if (op == ReduceOp::kErrorCount) y.push_back(0);
  for (size_t i = 0; i < a.size(); ++i) {
    if (op == ReduceOp::kErrorMarks) y.push_back(0);
    if ((a[i] > threshold) != (b[i] > threshold)) ++y.back();
  }
}

class ReduceTest : public IsaTest {
 protected:
  template <typename T>
  std::vector<uint64_t> Run(const ReduceInput& input) {
    const Tensor y = Reduce(input, pool_, {.isa = GetParam()}).value();
    if (y.dtype == DType::kU8) return Exactly(y.values<uint8_t>());
    return y.dtype == DType::kI64 ? Exactly(y.values<int64_t>()) : Exactly(y.values<T>());
  }

  template <typename T>
  void Compare(const std::vector<T>& a, int64_t length) {
    const Shape shape = {std::ssize(a) / length, length};
    const std::vector<T> b(a.rbegin(), a.rend());
    const Guard guard = length % 3 == 0 ? Guard::kBefore : Guard::kAfter;
    const GuardedTensor first(TensorOf(a, shape), guard);
    const GuardedTensor second(TensorOf(b, shape), guard);
    const T threshold = std::isnan(a[0]) ? 0 : a[0];
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kMax, ReduceOp::kMin, ReduceOp::kArgmax, ReduceOp::kSumSquares,
          ReduceOp::kErrorCount, ReduceOp::kErrorMarks}) {
      std::vector<double> expected;
      for (int64_t at = 0; at < std::ssize(a); at += length)
        AppendReference<T>(op, {&a[at], &a[at] + length}, &b[at], threshold, expected);
      ReduceInput input = {op, first.view()};
      if (op == ReduceOp::kErrorCount || op == ReduceOp::kErrorMarks)
        input = {op, first.view(), false, second.view(), threshold};
      ASSERT_EQ(Run<T>(input), Exactly(expected))
          << "op " << static_cast<int>(op) << ", " << ShapeString(shape);
    }
  }

  template <typename T>
  void CompareKinds(int64_t rows, int64_t length) {
    std::vector<T> a = Ordinary<T>(random_, rows * length);
    Compare(a, length);
    // The second input has no positive values, so a padding lane would win a max if it counted. It
    // also has ties between zeros of both signs, and a few special values.
    for (T& value : a)
      value = std::abs(value) < 0.1 ? std::copysign(T{0}, value) : -std::abs(value);
    for (const T special : Extreme<T>(random_, rows)) a[random_.Int(0, a.size() - 1)] = special;
    a[random_.Int(0, a.size() - 1)] = NAN;
    Compare(a, length);
  }

  // Tests square matrices in which row i has the value `one` at position i, and `others` elsewhere.
  template <typename T>
  void CheckEveryPosition(int64_t length) {
    for (const auto& [one, others] :
         {std::pair<T, T>{5, 0}, {-1, -2}, {-3, 7}, {NAN, INFINITY}, {-INFINITY, -INFINITY}}) {
      std::vector<T> a(length * length, others);
      for (int64_t i = 0; i < length; ++i) a[i * length + i] = one;
      Compare(a, length);
    }
  }

  Random random_{81};
  ThreadPool pool_{3};
};
LANEWISE_TEST_ON_EVERY_ISA(ReduceTest);

TEST_P(ReduceTest, MatchesItsDefinitionAtRaggedSizes) {
  for (int64_t length = 1; length < 50; ++length) {
    CompareKinds<float>(random_.Int(1, 19), length);
    CompareKinds<double>(random_.Int(1, 19), length);
    Compare(Extreme<float>(random_, 9 * length), length);
    Compare(Extreme<double>(random_, 9 * length), length);
  }
  for (const auto& [rows, length] : {std::pair{1, 1024}, {3, 1025}, {11, 2051}, {2, 10'243}}) {
    CompareKinds<float>(rows, length);
    CompareKinds<double>(rows, length);
  }
}

TEST_P(ReduceTest, EveryLaneCounts) {
  CheckEveryPosition<float>(67);
  CheckEveryPosition<double>(35);
}

TEST_P(ReduceTest, ThreadsAndAThirdLevelOfPiecesChangeNothing) {
  CompareKinds<double>(70, 2000);
  const std::vector<float> a = Ordinary<float>(random_, 1024 * 1030);
  const TensorView view = TensorView::Of<float>(a, {1030, 1024});
  const float sum = SumOf(a);
  EXPECT_EQ(Run<float>({ReduceOp::kSum, view, /*whole=*/true}), Exactly(std::vector{sum}));
  EXPECT_NEAR(sum, std::accumulate(a.begin(), a.end(), 0.0), 1e-3);
  EXPECT_EQ(Run<float>({ReduceOp::kArgmax, view, /*whole=*/true}),
            Exactly(std::vector{std::max_element(a.begin(), a.end()) - a.begin()}));
}

TEST(ReduceInputTest, EmptyTensors) {
  ThreadPool pool(1);
  const auto reduce = [&](ReduceOp op, const Shape& shape, bool whole = false) {
    return Reduce({op, {DType::kF32, shape, ""}, whole}, pool);
  };
  EXPECT_THAT(reduce(ReduceOp::kSum, {2, 0}).value().values<float>(), testing::ElementsAre(0, 0));
  EXPECT_EQ(reduce(ReduceOp::kSumSquares, {0, 5}, true).value().shape, Shape());
  EXPECT_EQ(reduce(ReduceOp::kArgmax, {3, 0, 5}).value().shape, Shape({3, 0}));
  EXPECT_INVALID(reduce(ReduceOp::kMax, {2, 0}),
                 "a: got shape [2, 0], but the max of an empty row has no value");
  EXPECT_INVALID(reduce(ReduceOp::kArgmax, {0, 5}, true), "the argmax of an empty tensor");
  EXPECT_EXHAUSTED(reduce(ReduceOp::kSum, {int64_t{1} << 40, 0}), "output");
}

TEST(ReduceInputTest, NamesTheCause) {
  ThreadPool pool(1);
  const Tensor a = Tensor::Zeros(DType::kF32, {2, 3});
  const auto with = [&](DType dtype, const Shape& shape, double threshold = 0) {
    return Reduce(
        {ReduceOp::kErrorCount, a.view(), false, Tensor::Zeros(dtype, shape).view(), threshold},
        pool);
  };
  EXPECT_INVALID(with(DType::kF32, {6}), "b: got shape [6], expected [2, 3]");
  EXPECT_INVALID(with(DType::kI64, {2, 3}), "b: got int64, expected f32 as a is");
  EXPECT_INVALID(with(DType::kF32, {2, 3}, NAN), "threshold: got NaN");
  EXPECT_INVALID(Reduce({ReduceOp::kErrorMarks, a.view()}, pool), "b: missing");
  EXPECT_INVALID(Reduce({ReduceOp::kSum, a.view(), false, {}, 1}, pool),
                 "threshold: is given, but sum takes only a");
}

}  // namespace
}  // namespace lanewise
