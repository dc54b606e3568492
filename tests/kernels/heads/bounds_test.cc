// Tests what makes screening exact: a row's upper bounds always reach the threshold that its own
// exact score would set, so the screen never rules out a row that should win.
#include <algorithm>
#include <numeric>

#include "kernels/ops/heads/screen.h"
#include "kernels/ops/heads/screen_query.h"
#include "tests/kernels/heads/problems.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"

namespace lanewise {
namespace {

struct Bounds {
  ScreenQuery query;
  std::vector<float> estimates;
  std::vector<float> coarse;
  std::vector<float> fine;
};

class HeadBoundsTest : public IsaTest {
 protected:
  Screen Build(Problem& problem, DType dtype) {
    HeadWeights weights = problem.Store(dtype);
    EXPECT_TRUE(weights.Seal().ok());
    return Screen::Build(weights, pool_).value();
  }

  std::optional<Bounds> Bound(ScreenView view, const Problem& problem, int64_t query,
                              bool precise) {
    constexpr Guard kGuard = Guard::kAfter;
    const GuardedArray<uint8_t> fine_codes(view.fine, view.rows * view.fine_width / 2, kGuard);
    const GuardedArray<float> quanta(view.quantum, view.rows, kGuard);
    view.fine = fine_codes.data();
    view.quantum = quanta.data();
    std::vector<float> x(view.width);
    std::copy_n(&problem.x[query * problem.shape.width], problem.shape.width, x.begin());
    std::vector<float> work(view.width);
    const GuardedArray<int8_t> digits(2 * view.fine_width, kGuard);
    const auto prepared =
        PrepareQuery(kernels_, view, x.data(), work.data(), digits.data(), precise);
    if (!prepared) return std::nullopt;

    const int count = prepared->digits.count;
    std::vector<int8_t> panel(2 * view.width);
    const GuardedArray<int32_t> dots(2 * view.rows, kGuard);
    kernels_.interleave(digits.data(), view.fine_width, count, view.width, panel.data());
    kernels_.coarse_dots(
        {view.coarse, view.rows / 16, view.width, panel.data(), count, dots.data(), view.rows});
    const GuardedArray<float> estimates(view.rows, kGuard);
    const GuardedArray<float> coarse(view.rows, kGuard);
    const GuardedArray<float> fine(view.rows, kGuard);
    const GuardedArray<int32_t> ids(view.rows, kGuard);
    std::iota(ids.data(), ids.data() + view.rows, 0);
    kernels_.coarse_bounds(view, prepared->digits, dots.data(), estimates.data(), coarse.data());
    kernels_.fine_bounds(view, prepared->digits, estimates.data(), ids.data(), view.rows,
                         fine.data());
    return Bounds{*prepared, estimates.ToVector(), coarse.ToVector(), fine.ToVector()};
  }

  // Checks every row's bounds for each query, and returns how many queries the screen accepted.
  int CheckEveryRow(Problem& problem, DType dtype) {
    SCOPED_TRACE(problem.name + " as " + DTypeName(dtype));
    const Screen screen = Build(problem, dtype);
    int screened = 0;
    for (int64_t q = 0; q < problem.batch(); ++q) {
      const std::optional<Bounds> bounds =
          Bound(screen.view(0), problem, q, /*precise=*/random_.Int(0, 1) == 1);
      if (!bounds) continue;
      ++screened;
      const std::vector<float> scores = problem.Scores(0, &problem.x[q * problem.shape.width]);
      for (size_t row = 0; row < scores.size(); ++row) {
        const float threshold = bounds->query.ThresholdFor(scores[row]);
        if (bounds->coarse[row] >= threshold && bounds->fine[row] >= threshold) continue;
        ADD_FAILURE() << "query " << q << ", row " << row << ": bounds " << bounds->coarse[row]
                      << " and " << bounds->fine[row] << ", threshold " << threshold;
        return screened;
      }
      for (size_t row = scores.size(); row < bounds->coarse.size(); ++row) {
        EXPECT_EQ(bounds->coarse[row], -INFINITY);
      }
    }
    return screened;
  }

  const HeadKernels& kernels_ = HeadKernelsFor(GetParam());
  ThreadPool pool_{1};
  Random random_{2};
};

TEST_P(HeadBoundsTest, HoldOnEveryRowOfAwkwardProblems) {
  for (const DType dtype : kFloatTypes) {
    const HeadShape shape = {1, random_.Int(65, 99), random_.Int(65, 200)};
    int screened = 0;
    for (Problem& problem : AwkwardProblems(shape, 5, random_))
      screened += CheckEveryRow(problem, dtype);
    EXPECT_GT(screened, 80);
  }
}

// Cauchy-Schwarz is an equality when the query is parallel to a row's rounding error. The error is
// recovered from the screen's own estimates for one-hot queries.
TEST_P(HeadBoundsTest, HoldWhereTheyAreTight) {
  constexpr int kSize = 64;
  Problem problem = GaussianProblem({1, kSize, kSize}, kSize, random_);
  const Screen screen = Build(problem, DType::kF32);
  const ScreenView view = screen.view(0);
  std::vector<float> parallel(kSize * kSize);
  for (int k = 0; k < kSize; ++k) {
    std::fill(problem.x.begin(), problem.x.end(), 0);
    problem.x[k] = 1;
    const Bounds bounds = Bound(view, problem, 0, /*precise=*/false).value();
    for (int row = 0; row < kSize; ++row) {
      const float error = problem.row(0, row)[k] - view.mean[k] - bounds.estimates[row];
      parallel[row * kSize + k] = error / (view.column_scale[k] * view.column_scale[k]);
    }
  }
  problem.x = parallel;
  EXPECT_EQ(CheckEveryRow(problem, DType::kF32), kSize);
  for (int row = 0; row < kSize; ++row) {
    const Bounds bounds = Bound(view, problem, row, /*precise=*/false).value();
    const float threshold =
        bounds.query.ThresholdFor(problem.Scores(0, &parallel[row * kSize])[row]);
    EXPECT_LT(bounds.coarse[row] - threshold, 0.3 * (bounds.coarse[row] - bounds.estimates[row]));
  }
}

// With so few columns, a row's rounding error is often close to parallel to the query, which is
// where the bounds are tightest.
TEST_P(HeadBoundsTest, HoldWithVeryFewColumns) {
  for (int width = 1; width <= 3; ++width) {
    for (Problem& problem : AwkwardProblems({1, 300, width}, 5, random_))
      CheckEveryRow(problem, DType::kF32);
  }
}

TEST_P(HeadBoundsTest, HoldAtTheWidestRowWithExtremeCodes) {
  Problem problem = GaussianProblem({1, 2, HeadWeights::kMaxWidth}, 1, random_);
  std::fill(problem.x.begin(), problem.x.end(), 1);
  std::fill(problem.weights.begin(), problem.weights.end(), -1);
  std::fill_n(problem.weights.begin(), HeadWeights::kMaxWidth, 1);
  EXPECT_EQ(CheckEveryRow(problem, DType::kF32), 1);
}

LANEWISE_TEST_ON_EVERY_ISA(HeadBoundsTest);

}  // namespace
}  // namespace lanewise
