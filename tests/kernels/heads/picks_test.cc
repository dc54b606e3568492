// Heads::Argmax against the reference: index and score, bit for bit.
#include <algorithm>
#include <cfenv>
#include <numeric>
#include <thread>

#include "kernels/ops/heads/heads.h"
#include "tests/kernels/heads/problems.h"
#include "tests/support/guarded_array.h"
#include "tests/support/isa_test.h"

namespace lanewise {
namespace {

using testing::Each;
using testing::ElementsAre;

struct PickOptions {
  std::vector<int32_t> heads;  // Empty means all.
  std::vector<int32_t> banned;
  std::optional<int64_t> top_k;
  bool per_head = false;  // If true, each head has its own query: x is [B, H, D].
};

TensorView ListOf(const std::vector<int32_t>& ids) {
  return TensorView::Of<int32_t>(ids, {std::ssize(ids)});
}

class HeadPicksTest : public IsaTest {
 protected:
  Heads Pack(Problem& problem, DType dtype = DType::kF32, bool screen = true) {
    return Heads::Pack(problem.Store(dtype), pool_, {.isa = GetParam(), .screen = screen}).value();
  }

  HeadsOutput Check(const Heads& packed, const Problem& problem, const PickOptions& options = {}) {
    return CheckOn(pool_, packed, problem, options);
  }

  static HeadsOutput CheckOn(ThreadPool& pool, const Heads& packed, const Problem& problem,
                             PickOptions options) {
    const int64_t width = problem.shape.width;
    HeadsInput input = {.banned = ListOf(options.banned), .top_k = options.top_k};
    if (options.heads.empty()) {
      for (int h = 0; h < problem.shape.heads; ++h) options.heads.push_back(h);
    } else {
      input.heads = ListOf(options.heads);
    }
    const int64_t heads = std::ssize(options.heads);
    const int64_t batch = options.per_head ? problem.batch() / heads : problem.batch();
    const size_t count = batch * width * (options.per_head ? heads : 1);
    const GuardedArray<float> x(problem.x.data(), count, Guard::kAfter);
    input.x = TensorView::Of<float>(
        {x.data(), count}, options.per_head ? Shape{batch, heads, width} : Shape{batch, width});
    HeadsOutput output = packed.Argmax(input, pool).value();

    std::vector<int32_t> index;
    std::vector<float> score;
    for (int64_t i = 0; i < batch * heads; ++i) {
      const std::vector<float> scores =
          problem.Scores(options.heads[i % heads], &x[(options.per_head ? i : i / heads) * width]);
      std::vector<int32_t> order(scores.size());
      std::iota(order.begin(), order.end(), 0);
      std::erase_if(order, [&](int id) { return std::ranges::count(options.banned, id) > 0; });
      std::ranges::stable_sort(order, [&](int a, int b) { return scores[a] > scores[b]; });
      for (int k = 0; k < options.top_k.value_or(1); ++k) {
        index.push_back(order[k]);
        score.push_back(scores[order[k]]);
      }
    }
    const Shape shape = options.top_k ? Shape{batch, heads, *options.top_k} : Shape{batch, heads};
    EXPECT_EQ(output.index.shape, shape);
    EXPECT_EQ(output.score.shape, shape);
    EXPECT_THAT(output.index.values<int32_t>(), testing::ElementsAreArray(index)) << problem.name;
    EXPECT_EQ(BitsOf(output.score.values<float>()), BitsOf(score)) << problem.name;
    return output;
  }

  ThreadPool pool_{2};
  Random random_{3};
};

TEST_P(HeadPicksTest, MatchOnAwkwardProblems) {
  for (const DType dtype : kFloatTypes) {
    HeadStats stats;
    for (Problem& problem :
         AwkwardProblems({1, random_.Int(129, 143), random_.Int(65, 140)}, 5, random_)) {
      const Heads heads = Pack(problem, dtype);
      stats += Check(heads, problem).stats;
      stats += Check(heads, problem, {.banned = {0, 5, 128}, .top_k = 4}).stats;
    }
    // Check that the problems reached both the full scan and the screen.
    EXPECT_GT(stats.full_scans, 20);
    EXPECT_GT(stats.searches - stats.full_scans, 120);
  }
}

TEST_P(HeadPicksTest, MatchOnRandomShapesAndOptions) {
  for (int trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(trial);
    const HeadShape shape = {random_.Int(1, 3), random_.Int(1, 200), random_.Int(1, 150)};
    Problem problem = GaussianProblem(shape, random_.Int(1, trial % 8 == 0 ? 40 : 6), random_);
    problem.bias = random_.Gaussians(shape.heads * shape.vocab, trial % 2);
    const auto last_row = static_cast<int>(shape.vocab - 1);
    PickOptions options = {.per_head = random_.Int(0, 1) == 1};
    options.heads.resize(random_.Int(0, 4));
    for (int32_t& head : options.heads) head = random_.Int(0, shape.heads - 1);
    options.banned.resize(random_.Int(0, 1) * random_.Int(0, last_row));
    for (int32_t& id : options.banned) id = random_.Int(0, last_row);
    const int allowed = last_row + 1 - static_cast<int>(options.banned.size());
    if (trial % 4 == 1) options.top_k = random_.Int(1, allowed);
    if (trial % 4 == 2) options.top_k = random_.Int(1, std::min(allowed, 4));
    Check(Pack(problem, kFloatTypes[trial % 3], trial % 5 != 0), problem, options);
  }
}

TEST_P(HeadPicksTest, TiesGoToTheLowestIndex) {
  Problem problem = GaussianProblem({1, 2048, 64}, 1, random_);
  for (const int row : {2047, 8, 7}) std::copy_n(problem.x.begin(), 64, problem.row(0, row));
  const Heads heads = Pack(problem);
  const HeadsOutput best = Check(heads, problem);
  EXPECT_THAT(best.index.values<int32_t>(), ElementsAre(7));
  EXPECT_EQ(best.stats.full_scans, 0);
  EXPECT_THAT(Check(heads, problem, {.top_k = 3}).index.values<int32_t>(), ElementsAre(7, 8, 2047));
  EXPECT_THAT(Check(heads, problem, {.banned = {7, 8}}).index.values<int32_t>(), ElementsAre(2047));
}

TEST_P(HeadPicksTest, PaddingNeverWins) {
  Problem problem = GaussianProblem({1, 2051, 65}, 2, random_);
  for (float& w : problem.weights) w = -std::abs(w);
  for (float& x : problem.x) x = std::abs(x);
  for (const bool screen : {true, false}) {
    const HeadsOutput output = Check(Pack(problem, DType::kF32, screen), problem);
    EXPECT_THAT(output.score.values<float>(), Each(testing::Lt(0)));
  }
}

TEST_P(HeadPicksTest, AnyRowCanWinAndAllButOneCanBeBanned) {
  Problem problem = GaussianProblem({1, 83, 70}, 83, random_);
  problem.x = problem.weights;
  const Heads heads = Pack(problem);
  std::vector<int32_t> all(83);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_THAT(Check(heads, problem).index.values<int32_t>(), testing::ElementsAreArray(all));
  all.pop_back();
  EXPECT_THAT(Check(heads, problem, {.banned = all}).index.values<int32_t>(), Each(82));
}

TEST_P(HeadPicksTest, DoNotDependOnTheBatch) {
  Problem problem = GaussianProblem({1, 70, 70}, 1, random_);
  const Heads heads = Pack(problem);
  const std::vector<float> alone = problem.x;
  const HeadsOutput expected = Check(heads, problem);
  for (const int batch : {2, 3, 8, 17}) {
    for (int place = 0; place < batch; ++place) {
      problem.x = random_.Gaussians(batch * 70, 100000);
      std::copy_n(alone.begin(), 70, &problem.x[place * 70]);
      const HeadsOutput output = Check(heads, problem);
      EXPECT_EQ(output.index.values<int32_t>()[place], expected.index.values<int32_t>()[0]);
      EXPECT_EQ(output.score.values<float>()[place], expected.score.values<float>()[0]);
    }
  }
}

// The problem is large enough for a head's rows, and its queries, to be split between threads.
TEST_P(HeadPicksTest, DoNotDependOnThreadsOrOtherCallers) {
  Problem problem = GaussianProblem({2, 2200, 260}, 2, random_);
  std::fill_n(problem.x.begin(), 260, 0);
  const Heads heads = Pack(problem);
  for (const int threads : {1, 64}) {
    ThreadPool pool(threads);
    const std::jthread other([&] { CheckOn(pool, heads, problem, {.heads = {1}, .top_k = 50}); });
    CheckOn(pool, heads, problem, {.per_head = true});
  }
}

TEST_P(HeadPicksTest, DoNotDependOnTheCallersRoundingMode) {
  Problem problem = GaussianProblem({1, 70, 70}, 8, random_);
  const Heads heads = Pack(problem);
  const HeadsOutput expected = Check(heads, problem);
  std::fesetround(FE_UPWARD);
  const auto output = heads.Argmax({.x = TensorView::Of<float>(problem.x, {8, 70})}, pool_);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(output.value().score.bytes, expected.score.bytes);
}

TEST_P(HeadPicksTest, Take16BitQueries) {
  Problem problem = GaussianProblem({2, 70, 71}, 3, random_);
  const Heads heads = Pack(problem);
  for (const DType dtype : {DType::kF16, DType::kBF16}) {
    const Tensor x = RoundTo(dtype, problem.x, {3, 71});
    EXPECT_EQ(heads.Argmax({.x = x.view()}, pool_).value().score.bytes,
              Check(heads, problem).score.bytes);
  }
}

TEST_P(HeadPicksTest, ScreenRulesOutMostRowsEvenWithOutliers) {
  Problem problem = GaussianProblem({1, 1024, 256}, 4, random_);
  for (size_t i = 0; i < problem.weights.size(); ++i) problem.weights[i] += i % 2 == 0 ? 20 : -20;
  problem.x[3] = 150;
  const HeadStats stats = Check(Pack(problem), problem).stats;
  EXPECT_EQ(stats.full_scans, 0);
  EXPECT_LT(stats.survivors, 4 * 16);
  EXPECT_LT(stats.rescored, 4 * 3);
}

LANEWISE_TEST_ON_EVERY_ISA(HeadPicksTest);

}  // namespace
}  // namespace lanewise
