// Draws, penalties, logits and embeddings, against probabilities worked out in long double.
#include <algorithm>
#include <numeric>
#include <set>

#include "kernels/ops/heads/heads.h"
#include "tests/kernels/heads/problems.h"
#include "tests/support/isa_test.h"

namespace lanewise {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;

template <typename T>
TensorView ListOf(const std::vector<T>& ids) {
  return TensorView::Of<T>(ids, {std::ssize(ids)});
}

struct Settings {
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  double penalty = 1;
  std::vector<int32_t> history = {};
  std::vector<int32_t> banned = {};

  HeadsInput For(const TensorView& x, int64_t seed) const {
    return {.x = x,
            .banned = ListOf(banned),
            .top_k = top_k,
            .sampling = {temperature, top_p, seed},
            .repetition_penalty = penalty,
            .history = ListOf(history)};
  }
};

std::vector<long double> Probabilities(std::vector<float> scores, const Settings& settings) {
  for (const int32_t id : std::set(settings.history.begin(), settings.history.end())) {
    const auto penalty = static_cast<float>(settings.penalty);
    if (id >= 0) scores[id] = scores[id] > 0 ? scores[id] / penalty : scores[id] * penalty;
  }
  for (const int32_t id : settings.banned) scores[id] = -INFINITY;
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return scores[a] > scores[b]; });
  const float cut = settings.top_k == 0 ? -INFINITY : scores[order[settings.top_k - 1]];
  std::vector<long double> p(scores.size());
  const auto normalise = [&] {
    const long double sum = std::accumulate(p.begin(), p.end(), 0.0L);
    for (long double& each : p) each /= sum;
  };
  for (const int id : order) {
    if (scores[id] >= cut) p[id] = std::exp((scores[id] - scores[order[0]]) / settings.temperature);
  }
  normalise();
  long double before = 0;
  for (const int id : order) {
    const bool kept = id == order[0] || settings.top_p == 1 || before < settings.top_p;
    before += p[id];
    if (!kept) p[id] = 0;
  }
  normalise();
  return p;
}

// Returns how many standard deviations Pearson's chi-squared statistic is above its mean, for
// `drawn` against the probabilities `p`. Rare rows are pooled.
double Misfit(absl::Span<const int32_t> drawn, const std::vector<long double>& p) {
  std::vector<double> counts(p.size());
  for (const int32_t id : drawn) {
    if (p.at(id) == 0) return INFINITY;
    ++counts[id];
  }
  double statistic = 0;
  double bins = 0;
  double seen = 0;
  double expected = 0;
  for (size_t id = 0; id < p.size(); ++id) {
    seen += counts[id];
    expected += static_cast<double>(p[id] * drawn.size());
    if (expected < 10) continue;
    statistic += (seen - expected) * (seen - expected) / expected;
    ++bins;
    seen = expected = 0;
  }
  return (statistic - bins) / std::sqrt(2 * bins);
}

// The distribution is tested on one instruction set, and the others must draw the same.
class HeadDistributionTest : public testing::Test {
 protected:
  static constexpr int64_t kDraws = 6000;

  HeadDistributionTest() {
    for (float& bias : problem_.bias) bias = 2 * random_.Gaussian();
    for (float& weight : problem_.weights) weight = 0;
    // Three rows tie for fourth place.
    for (const int id : {3, 20, 21}) problem_.bias[id] = 5;
    problem_.bias[7] = 5.5;
    problem_.bias[30] = 6;
    problem_.bias[36] = 7;
  }

  Tensor DrawMany(const HeadsInput& input) {
    return Heads::Pack(problem_.Store(DType::kF32), pool_)
        .value()
        .Argmax(input, pool_)
        .value()
        .index;
  }

  Random random_{40};
  Problem problem_ = GaussianProblem({1, 37, 1}, kDraws, random_);
  const TensorView x_ = TensorView::Of<float>(problem_.x, {kDraws, 1});
  ThreadPool pool_{1};
};

TEST_F(HeadDistributionTest, DrawsFollowTheExactProbabilities) {
  const Settings cases[] = {
      {},
      {.temperature = 3},
      {.temperature = 0.9, .top_k = 4},
      {.temperature = 4, .top_p = 0.7},
      {.temperature = 2, .top_k = 12, .top_p = 0.8},
      {.top_p = 0},
      {.temperature = 2, .top_k = 9, .penalty = 1.5, .history = {36, 36, -1, 3, 1, 2, 4, 5}},
      {.temperature = 5, .penalty = 0.25, .history = {0, 1, 2, 4, 5, 6}, .banned = {36, 1}},
      {.temperature = 9, .top_k = 20, .top_p = 0.9, .penalty = 9, .history = {30}, .banned = {7}},
  };
  for (size_t i = 0; i < std::size(cases); ++i) {
    const Tensor drawn = DrawMany(cases[i].For(x_, static_cast<int64_t>(i)));
    EXPECT_LT(Misfit(drawn.values<int32_t>(), Probabilities(problem_.bias, cases[i])), 3.5) << i;
  }
  // This shows that the test is sensitive enough to catch a temperature that is 10% off.
  EXPECT_GT(Misfit(DrawMany(Settings{.temperature = 1.1}.For(x_, 0)).values<int32_t>(),
                   Probabilities(problem_.bias, {})),
            3.5);
}

TEST_F(HeadDistributionTest, WithoutASeedEachCallAndEachRowDrawsAfresh) {
  const std::vector<float> equal_rows(kDraws, 1);
  const std::vector<int32_t> zeros(kDraws);
  const Heads heads = Heads::Pack(problem_.Store(DType::kF32), pool_).value();
  for (const auto& counter : {std::optional<TensorView>(), std::optional(ListOf(zeros))}) {
    HeadsInput input = {.x = TensorView::Of<float>(equal_rows, {kDraws, 1}),
                        .sampling = {.temperature = 3, .counter = counter}};
    const HeadsOutput first = heads.Argmax(input, pool_).value();
    EXPECT_NE(DrawMany(input).bytes, first.index.bytes);
    EXPECT_GE(first.seed.value(), kFirstFreshSeed);
    input.sampling.seed = first.seed;
    EXPECT_EQ(DrawMany(input).bytes, first.index.bytes);

    input.sampling.seed = kFirstFreshSeed;
    const auto expected = Probabilities(problem_.bias, {.temperature = 3});
    EXPECT_LT(Misfit(DrawMany(input).values<int32_t>(), expected), 3.5);
    input.sampling.seed = kFirstFreshSeed - 1;
    const Tensor alike = DrawMany(input);
    EXPECT_THAT(alike.values<int32_t>(), testing::Each(alike.values<int32_t>()[0]));
  }
}

TEST(UniformForTest, NeighbouringSeedsCountersAndHeadsAreIndependent) {
  for (int axis = 0; axis < 3; ++axis) {
    const auto eighth = [&](uint64_t n) {
      return static_cast<int>(8 *
                              UniformFor(axis == 0 ? n : 1, axis == 1 ? n : 1, axis == 2 ? n : 1));
    };
    std::vector<int32_t> pairs(20000);
    for (size_t n = 0; n < pairs.size(); ++n) pairs[n] = 8 * eighth(2 * n) + eighth(2 * n + 1);
    EXPECT_LT(Misfit(pairs, std::vector<long double>(64, 1.0L / 64)), 3.5) << axis;
  }
}

class HeadDrawTest : public IsaTest {
 protected:
  Heads Pack(Problem& problem, Isa isa, bool screen, std::optional<Embeddings> tables = {}) {
    return Heads::Pack(problem.Store(DType::kBF16), pool_, {.isa = isa, .screen = screen},
                       std::move(tables))
        .value();
  }

  Random random_{41};
  ThreadPool pool_{2};
};
LANEWISE_TEST_ON_EVERY_ISA(HeadDrawTest);

TEST_P(HeadDrawTest, TheScreenDrawsWhatTheScalarScanDoes) {
  for (Problem& problem : AwkwardProblems({1, 203, 70}, 3, random_)) {
    const Heads screened = Pack(problem, GetParam(), true);
    const Heads plain = Pack(problem, Isa::kScalar, false);
    const TensorView x = TensorView::Of<float>(problem.x, {problem.batch(), 70});
    const Tensor best = plain.Argmax({.x = x, .top_k = 5}, pool_).value().index;
    const std::vector<int32_t> winners(best.values<int32_t>().begin(),
                                       best.values<int32_t>().end());
    std::vector<int32_t> all_but_six(197);
    std::iota(all_but_six.begin(), all_but_six.end(), 3);
    const Settings cases[] = {
        {.temperature = 9, .top_k = 7},
        {.temperature = 50, .banned = all_but_six},
        {.temperature = 5, .top_k = 9, .top_p = 0.8, .banned = winners},
        {.temperature = 5, .top_k = 6, .penalty = 1.3, .history = winners},
        {.temperature = 0, .penalty = 1e30, .history = winners, .banned = {0, 202}},
        {.temperature = 1e-3, .top_k = 6, .penalty = 0.1, .history = {1, 2, 3, 4, 5, 6, 7}},
        {.temperature = 30, .top_p = 0.5},
    };
    for (const Settings& settings : cases) {
      const HeadsInput input = settings.For(x, random_.Int(-99, 99));
      const HeadsOutput ours = screened.Argmax(input, pool_).value();
      const HeadsOutput theirs = plain.Argmax(input, pool_).value();
      EXPECT_EQ(ours.index.bytes, theirs.index.bytes) << problem.name << &settings - cases;
      EXPECT_EQ(ours.score.bytes, theirs.score.bytes) << problem.name << &settings - cases;
    }
  }
}

TEST_P(HeadDrawTest, TopKAndPenaltiesKeepTheScreen) {
  Problem problem = GaussianProblem({1, 1024, 64}, 1, random_);
  const Settings settings = {.top_k = 25, .penalty = 1.05, .history = {1, 2, 3}};
  const HeadStats stats =
      Pack(problem, GetParam(), true)
          .Argmax(settings.For(TensorView::Of<float>(problem.x, {1, 64}), 1), pool_)
          ->stats;
  EXPECT_EQ(stats.full_scans, 0);
  EXPECT_LT(stats.rescored, 40);
}

TEST_P(HeadDrawTest, ADrawDependsOnTheSeedCounterAndHeadAlone) {
  Problem problem = GaussianProblem({3, 100, 64}, 20, random_);
  const Heads heads = Pack(problem, GetParam(), true);
  const auto draw = [&](int64_t first, int64_t rows, HeadsInput input) {
    input.x = TensorView::Of<float>({&problem.x[first * 64], size_t{64} * rows}, {rows, 64});
    input.sampling.temperature = 50;
    return heads.Argmax(input, pool_).value().index;
  };
  const Tensor all = draw(0, 20, {.sampling = {.seed = 5}});
  std::vector<int64_t> places(20);
  std::iota(places.begin(), places.end(), 0);
  const Tensor counted = draw(0, 20, {.sampling = {.seed = 5, .counter = ListOf(places)}});
  for (int32_t row = 0; row < 20; ++row) {
    const std::vector<int32_t> head = {row % 3};
    const std::vector<int64_t> counter = {row};
    EXPECT_THAT(
        draw(row, 1, {.heads = ListOf(head), .sampling = {.seed = 5, .counter = ListOf(counter)}})
            .values<int32_t>(),
        ElementsAre(counted.values<int32_t>()[row * 3 + row % 3]));
    EXPECT_THAT(draw(row, 1, {.heads = ListOf(head), .sampling = {.seed = 5}}).values<int32_t>(),
                ElementsAre(all.values<int32_t>()[row * 3 + row % 3]));
  }
  EXPECT_NE(draw(0, 20, {.sampling = {.seed = 6}}).bytes, all.bytes);
}

TEST_P(HeadDrawTest, EachRowAndHeadMayHaveItsOwnHistory) {
  Problem problem = GaussianProblem({2, 100, 64}, 3, random_);
  const Heads heads = Pack(problem, GetParam(), true);
  const TensorView x = TensorView::Of<float>(problem.x, {3, 64});
  const Tensor best = heads.Argmax({.x = x, .top_k = 2}, pool_).value().index;
  const auto place = [&](int search, int rank) {
    return best.values<int32_t>()[2 * search + rank];
  };
  const auto picks = [&](const std::vector<int32_t>& history, const Shape& shape) {
    const HeadsInput input = {
        .x = x, .repetition_penalty = 100, .history = TensorView::Of<int32_t>(history, shape)};
    return heads.Argmax(input, pool_).value().index;
  };
  EXPECT_THAT(
      picks({-1, place(1, 0), -1, -1, place(4, 0), -1}, {3, 2, 1}).values<int32_t>(),
      ElementsAre(place(0, 0), place(1, 1), place(2, 0), place(3, 0), place(4, 1), place(5, 0)));
  EXPECT_THAT(
      picks({-1, -1, place(2, 0), place(3, 0), -1, -1}, {3, 2}).values<int32_t>(),
      ElementsAre(place(0, 0), place(1, 0), place(2, 1), place(3, 1), place(4, 0), place(5, 0)));
}

TEST_P(HeadDrawTest, LogitsAreRawAndEmbeddingsFollowPicksOrForcedCodes) {
  Problem problem = GaussianProblem({3, 67, 64}, 2, random_);
  Problem tables = GaussianProblem({3, 68, 19}, 1, random_);
  const Heads heads = Pack(problem, GetParam(), true,
                           Embeddings::Of(tables.Store(DType::kF16), GetParam()).value());
  const std::vector<int32_t> order = {2, 0};
  const std::vector<int32_t> some = {0, 1, 2};
  const std::vector<int64_t> forced = {-1, 67, 5, -1};
  HeadsInput input = {.x = TensorView::Of<float>(problem.x, {2, 64}),
                      .heads = ListOf(order),
                      .banned = ListOf(some),
                      .sampling = {.seed = 1},
                      .logits = true,
                      .embed = Embed::kRows,
                      .forced = TensorView::Of<int64_t>(forced, {2, 2})};
  const HeadsOutput rows = heads.Argmax(input, pool_).value();
  input.logits = false;
  input.embed = Embed::kSum;
  const HeadsOutput summed = heads.Argmax(input, pool_).value();
  EXPECT_EQ(summed.index.bytes, rows.index.bytes);
  EXPECT_FALSE(summed.logits);
  std::vector<float> logits;
  std::vector<float> embedded;
  std::vector<float> sums(size_t{2} * 19);
  for (int64_t i = 0; i < 4; ++i) {
    std::ranges::copy(problem.Scores(order[i % 2], &problem.x[i / 2 * 64]),
                      std::back_inserter(logits));
    const float* row =
        tables.row(order[i % 2], forced[i] >= 0 ? forced[i] : rows.index.values<int32_t>()[i]);
    embedded.insert(embedded.end(), row, row + 19);
    for (int k = 0; k < 19; ++k) sums[i / 2 * 19 + k] += row[k];
  }
  EXPECT_THAT(rows.logits.value().values<float>(), ElementsAreArray(logits));
  EXPECT_THAT(rows.embedding.value().shape, ElementsAre(2, 2, 19));
  EXPECT_THAT(rows.embedding.value().values<float>(), ElementsAreArray(embedded));
  EXPECT_THAT(summed.embedding.value().shape, ElementsAre(2, 19));
  EXPECT_THAT(summed.embedding.value().values<float>(), ElementsAreArray(sums));
}

TEST_P(HeadDrawTest, BadSettingsAreNamed) {
  Problem problem = GaussianProblem({2, 10, 4}, 3, random_);
  const Heads heads = Pack(problem, GetParam(), true);
  const auto run = [&](HeadsInput input) {
    input.x = TensorView::Of<float>(problem.x, {3, 4});
    return heads.Argmax(input, pool_);
  };
  const std::vector<int32_t> ids = {1, 10};
  EXPECT_INVALID(run({.sampling = {.temperature = -1}}), "temperature: got -1, expected 0 to");
  EXPECT_INVALID(run({.sampling = {.temperature = NAN}}), "temperature: got nan");
  EXPECT_INVALID(run({.sampling = {.top_p = 1.5}}), "top_p: got 1.5, expected 0 to 1");
  EXPECT_INVALID(run({.top_k = -1, .sampling = {.seed = 0}}), "top_k: got -1");
  EXPECT_INVALID(run({.sampling = {.seed = 0, .counter = ListOf(ids)}}),
                 "counter: got shape [2], expected [3]");
  EXPECT_INVALID(run({.sampling = {.counter = ListOf(ids)}}), "counter: is for a draw");
  EXPECT_INVALID(run({.repetition_penalty = 0}), "repetition_penalty: got 0");
  EXPECT_INVALID(run({.history = ListOf(ids)}), "history: has no effect");
  EXPECT_INVALID(run({.repetition_penalty = 2, .history = ListOf(ids)}),
                 "history: got 10 at [1], expected -1 to 9");
  EXPECT_INVALID(run({.repetition_penalty = 2, .history = TensorView::Of<int32_t>(ids, {2, 1})}),
                 "history: got shape [2, 1], expected [T], [3, T] or [3, 2, T]");
  EXPECT_INVALID(run({.embed = Embed::kSum}), "embed: the model has no");
  EXPECT_INVALID(run({.forced = ListOf(ids)}), "forced: has no effect");
  EXPECT_TRUE(run({.top_k = 1000, .sampling = {.seed = 0}}).ok());
}

}  // namespace
}  // namespace lanewise
