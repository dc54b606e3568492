// The load tester's histograms, sweeps and tallies, tested without a real clock.
#include <algorithm>
#include <cmath>
#include <random>

#include "client/load/report.h"
#include "client/load/sweep.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;

TEST(HistogramTest, KeepsThreeDigitsOverItsWholeRange) {
  std::mt19937_64 random(1);
  std::vector<int64_t> values(10'000);
  Histogram halves[2];
  for (int64_t& value : values) {
    value = std::llround(std::pow(10, std::uniform_real_distribution<>(-1, 12)(random)));
    halves[random() % 2].Record(value);
  }
  halves[0].Add(halves[1]);
  std::sort(values.begin(), values.end());
  for (int rank = 1; rank <= 10'000; rank += 11) {
    const int64_t exact = values[rank - 1];
    EXPECT_THAT(halves[0].Percentile(rank / 100.0),
                testing::AllOf(testing::Ge(exact), testing::Le(exact + exact / 1000)));
  }
  EXPECT_EQ(halves[0].Percentile(100), values.back());
}

TEST(SweepTest, FindsTheHighestLevelThatPasses) {
  const auto search = [](Sweep sweep, double capacity) {
    for (int steps = 0; sweep.next() && steps < 30; ++steps)
      sweep.Record(*sweep.next() <= capacity);
    EXPECT_FALSE(sweep.next());
    return sweep.best();
  };
  for (const double capacity : {1.6, 37.0, 100.0, 101.0, 5555.0, 999'999.0}) {
    EXPECT_THAT(search({100, kMaxRate, false}, capacity).value(),
                testing::AllOf(testing::Le(capacity), testing::Ge(capacity / 1.05)));
  }
  for (int streams = 1; streams < 20; ++streams)
    EXPECT_EQ(search({6, 1000, true}, streams), streams);
  EXPECT_EQ(search({6, 1000, true}, 1e9), 1000);
  EXPECT_EQ(search({6, 1000, true}, 0), std::nullopt);
  EXPECT_EQ(search({100, kMaxRate, false}, 0), std::nullopt);
}

TEST(TallyTest, SplitsTimeAndCountsTimeoutsButNotRefusalsOrWarmUp) {
  Tally tally;
  const auto start = tally.start = LoadClock::now();
  tally.seconds = 2;
  tally.sent = 3;
  tally.Add({start - 1ms, start, start + 900ms, absl::OkStatus()});
  tally.Add({start, start + 1ms, start + 2ms, absl::OkStatus(), {100, 200}, "peer"});
  tally.Add({start, start, start + 1s, absl::DeadlineExceededError("slow")});
  tally.Add({start, start, start + 1us, absl::ResourceExhaustedError("full")});
  const Report report = Findings(tally, {}, {.p99_ms = 999, .error_percent = 70});
  EXPECT_EQ(report["latency_ms"]["p50"], 2.0);
  EXPECT_EQ(report["latency_ms"]["max"], 1000.0);
  EXPECT_EQ(report["queue_ms"]["max"], 0.1);
  EXPECT_EQ(report["compute_ms"]["max"], 0.2);
  EXPECT_EQ(report["transport_ms"]["max"], 0.7);
  EXPECT_EQ(report["achieved_rate"], 0.5);
  EXPECT_EQ(report["errors_by_status"],
            Report({{"DEADLINE_EXCEEDED", 1}, {"RESOURCE_EXHAUSTED", 1}}));
  EXPECT_EQ(report["failures"], Report({"p99 is 1000 ms, over --max-p99 999"}));
  EXPECT_TRUE(report["warnings"].empty());
}

TEST(TallyTest, ADayFitsInTheSameIntervalsAsAMinute) {
  Tally tally;
  for (int second = 0; second < 86400; ++second) {
    const auto due = tally.start + second * 1s;
    tally.Add({due, due, due + (second == 5 ? 700ms : 1ms), absl::OkStatus()});
  }
  EXPECT_LE(tally.timeline.size(), 240);
  int64_t ok = 0;
  for (const Tally::Interval& interval : tally.timeline) ok += interval.ok;
  EXPECT_EQ(ok, 86400);
  EXPECT_EQ(tally.timeline[0].latency.max(), 700'000);
  EXPECT_EQ(tally.timeline[1].latency.max(), 1000);
}

}  // namespace
}  // namespace lanewise
