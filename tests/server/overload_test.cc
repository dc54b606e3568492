// Tests how callers share a budget, and how calls that would miss their deadline are refused. All
// times here are made up rather than measured.
#include "server/rpc/calls/stream_window.h"
#include "server/schedule/queues.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

TEST(LeaseTest, NoModelOrConnectionTakesAWholeBudget) {
  Budget budget(1600, "bytes", "--flag");
  const auto share = [] { return std::make_shared<Share>(0); };
  const auto connection = share();
  const auto model = share();
  Lease greedy(budget, {connection, model});
  EXPECT_EXHAUSTED(greedy.Grow(1401), "since it keeps 200 for other calls; the limit is 1600");
  ASSERT_TRUE(greedy.Grow(1400).ok());
  EXPECT_EXHAUSTED(Lease(budget, {share(), model}).Grow(1), "--flag");
  Lease other_model(budget, {connection, share()});
  EXPECT_TRUE(other_model.Grow(100).ok());
  EXPECT_EXHAUSTED(other_model.Grow(1), "--flag");
  EXPECT_TRUE(Lease(budget, {share(), share()}).Grow(80).ok());
  greedy = Lease();
  EXPECT_EQ(*model, 0);
  EXPECT_EQ(*connection, 100);
  EXPECT_EQ(budget.TakePeak(), 1580);
  EXPECT_EQ(budget.TakePeak(), 100);
}

TEST(LeaseTest, RequestsThatWaitLeaveRoomForOutputs) {
  Budget budget(1000, "bytes", "--flag");
  const auto model = std::make_shared<Share>(0);
  std::list<Lease> waiting;
  const auto arrive = [&](int64_t bytes) {
    Lease request(budget);
    request.Set(bytes);
    absl::Status status = request.WaitFor(model);
    if (status.ok()) waiting.push_back(std::move(request));
    return status;
  };
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(arrive(200).ok());
  EXPECT_EXHAUSTED(arrive(200), "--flag");
  EXPECT_TRUE(arrive(5).ok());
  EXPECT_TRUE(Lease(budget, {nullptr, model}).Grow(200).ok());
}

TEST(TimingsTest, GuessesLowAndShrugsOffOneStall) {
  Timings timings;
  const Clock::time_point now = Clock::now();
  const auto ms = [&](int64_t work) { return timings.PassTime(work) / 1.0ms; };
  EXPECT_EQ(ms(1000), 0);
  timings.AddPass(1000, 10ms, now);
  timings.AddPass(9000, 50ms, now);
  EXPECT_NEAR(ms(100), 1, 0.01);
  EXPECT_NEAR(ms(5000), 30, 0.01);
  EXPECT_NEAR(ms(1'000'000), 50, 0.01);
  timings.AddPass(1000, 5s, now);
  EXPECT_LT(ms(1000), 15);
  timings.AddPass(1000, 2ms, now);
  EXPECT_NEAR(ms(1000), 2, 0.01);
}

class IdleModel : public Model {
 public:
  IdleModel() : Model({}) {}
  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call&, const Engine&) const override {
    return absl::UnimplementedError("");
  }
  absl::Status Advance(absl::Span<Task* const>, const Engine&) const override {
    return absl::UnimplementedError("");
  }
  int64_t Work(const Call&) const override { return 0; }
};

// A call takes 10 s, which is so long that the test's own time does not matter.
class ForecastTest : public testing::Test {
 protected:
  static constexpr int64_t kWork = int64_t{1} << 32;
  struct Kind {
    std::shared_ptr<const Model> model = std::make_shared<IdleModel>();
    int64_t work = kWork;
    int64_t rows = 0;
    Timings timings;
  };

  ForecastTest() {
    for (Kind* kind : {&first_, &second_}) kind->timings.AddPass(kWork, 10s, now_);
  }

  absl::Status Arrive(Kind& kind, Clock::duration timeout, int places = 1) {
    auto submission =
        std::make_unique<Submission>(Submission{.model = kind.model,
                                                .deadline = now_ + timeout,
                                                .arrived = now_,
                                                .work = kind.work,
                                                .rows = kind.rows,
                                                .timings = &kind.timings,
                                                .expected = kind.timings.PassTime(kind.work)});
    absl::Status status = CheckInTime(*submission, queues_, places);
    if (status.ok()) queues_.Add(std::move(submission));
    return status;
  }
  int Accepted(Kind& kind, Clock::duration timeout, int places = 1) {
    int accepted = 0;
    while (accepted < 1000 && Arrive(kind, timeout, places).ok()) ++accepted;
    return accepted;
  }

  Clock::time_point now_ = Clock::now();
  Kind first_;
  Kind second_;
  Queues queues_;
  Submissions dropped_;
};

TEST_F(ForecastTest, RefusesWhatCannotFinishBehindWhatWaitsAndRuns) {
  EXPECT_EQ(Accepted(first_, 101s), 8);
  EXPECT_EXHAUSTED(Arrive(first_, 101s), "80000.0 ms to wait for \"\" and 10000.0 ms to run");
  const Submissions running = queues_.Take(Queues::kOwnPlace, {kWork}, dropped_);
  EXPECT_EQ(Accepted(first_, 101s), 0);
  EXPECT_EQ(Accepted(first_, 101s, /*places=*/2), 8);
  EXPECT_TRUE(Arrive(first_, 1h).ok());
}

TEST_F(ForecastTest, AnotherModelsBacklogCountsOnlyTurnForTurn) {
  EXPECT_EQ(Accepted(first_, 1001s), 80);
  EXPECT_EQ(Accepted(second_, 101s), 4);
  Kind small = {.work = kWork / 100};
  small.timings.AddPass(small.work, 100ms, now_);
  EXPECT_EQ(Accepted(small, 1010ms), 8);  // They run between the others' slices.
}

TEST_F(ForecastTest, CallsThatShareAPassAreCheap) {
  first_.rows = 1;
  first_.timings.AddPass(64 * kWork, 20s, now_);
  EXPECT_EQ(Accepted(first_, 51s), 128);
}

TEST_F(ForecastTest, ACallThatIsFoundToBeHopelessWhileItWaitsIsNeverStarted) {
  Kind unmeasured;
  ASSERT_TRUE(Arrive(unmeasured, 5s).ok());
  ASSERT_TRUE(Arrive(unmeasured, 50s).ok());
  unmeasured.timings.AddPass(kWork, 10s, now_);
  EXPECT_EQ(queues_.Take(Queues::kOwnPlace, {kWork}, dropped_).at(0)->deadline, now_ + 50s);
  EXPECT_EXHAUSTED(dropped_.at(0)->result.value(), "cannot meet its deadline of 5000.0 ms");
}

TEST_F(ForecastTest, AFigureThatRefusesEverythingIsTriedAgainEachSecond) {
  EXPECT_EQ(Accepted(first_, 5s), 0);
  now_ += 1s;
  first_.timings.AddPass(1, 1ms, now_);  // Calls of other sizes go on meanwhile.
  EXPECT_EQ(Accepted(first_, 5s), 1);
}

TEST(StreamWindowTest, HoldsRequestsBackOnlyWhileTheyHaveTime) {
  StreamWindow window;
  for (int i = 0; i < kStreamWindowCalls; ++i) {
    EXPECT_TRUE(window.MayRead());
    window.AddRequest(1);
  }
  EXPECT_FALSE(window.MayRead());
  window.SetTimeout(1h);
  EXPECT_FALSE(window.MayRead());
  window.SetTimeout(-1s);
  EXPECT_TRUE(window.MayRead());
  window.RemoveRequest(1);
  window.AddReply(StreamWindow::kBytes);  // A caller that does not read is always held back.
  EXPECT_FALSE(window.MayRead());
}

}  // namespace
}  // namespace lanewise
