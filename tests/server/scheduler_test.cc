// Batching, fairness and overload. Nothing here is timed: a scripted call occupies the scheduler's
// one thread while the others queue.
#include "server/schedule/scheduler.h"

#include <latch>
#include <thread>

#include "kernels/base/sampling.h"
#include "kernels/runtime/slices.h"
#include "server/models/store.h"
#include "server/weights/npy.h"
#include "tests/server/scripted_models.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

using testing::ElementsAre;

class SchedulerTest : public testing::Test {
 protected:
  using Result = absl::StatusOr<Reply>;

  void SetUp() override {
    ASSERT_TRUE(WriteNpy(folder_.path() / "w.npy", TensorView::Of<float>(values_, {40, 24})).ok());
    ASSERT_TRUE(
        WriteNpy(folder_.path() / "dw.npy", TensorView::Of<float>(values_, {24, 1, 40})).ok());
    ASSERT_TRUE(store_.Load().ok());
  }

  // Rows of the weights serve as inputs too.
  TensorView X(int first_row, const Shape& shape) const {
    return {DType::kF32,
            shape,
            {reinterpret_cast<const char*>(&values_[first_row * size_t{24}]),
             static_cast<size_t>(ByteSize(DType::kF32, shape).value())}};
  }
  Submission SubmissionFor(const char* model, const TensorView& x) const {
    return {store_.catalog()->Find(model).value(), {.model = model, .inputs = {{"x", x}}}};
  }
  static Submission Scripted(int64_t slices, std::function<void(int64_t)> body) {
    return {std::make_shared<ScriptedModel>(slices, std::move(body))};
  }

  const Result& Submit(Submission submission) {
    Result& result = results_.emplace_back(absl::UnknownError("not finished"));
    submission.done = [&result](Result reply) { result = std::move(reply); };
    scheduler_.Submit(std::move(submission));
    return result;
  }
  // Everything that `submit` submits is in the queues before any of it runs.
  void WhileBusy(const std::function<void()>& submit) {
    ASSERT_TRUE(Submit(Scripted(1, [&](int64_t) { submit(); })).ok());
  }

  TempFolder folder_;
  const std::vector<float> values_ = Random(12).Gaussians(40 * 24);
  ThreadPool pool_{1};
  const Engine engine_ = {BestIsa(), pool_};
  ModelStore store_{folder_.Write("models.json", R"({"models": [
      {"name": "heads", "file": "w.npy", "heads": {}},
      {"name": "dense", "file": "w.npy", "dense": {}},
      {"name": "depthwise", "file": "dw.npy", "depthwise": {}},
      {"name": "sparse", "file": "w.npy", "sparse": {"x_scale": 0.02, "x_zero_point": 128}}]})"),
                    engine_, 1 << 30};
  Scheduler scheduler_{engine_, {.max_queue = 80, .memory_bytes = 1 << 20}};
  std::list<Result> results_;
};

TEST_F(SchedulerTest, CallsThatWaitRunTogetherAndGetTheirOwnBits) {
  // Gives the size of each call's batch, after checking its outputs against a run on its own.
  const auto together = [&](const std::function<Submission(int)>& make, int count) {
    std::vector<const Result*> batched;
    WhileBusy([&] {
      for (int i = 0; i < count; ++i) batched.push_back(&Submit(make(i)));
    });
    std::vector<int64_t> sizes;
    for (int i = 0; i < count; ++i) {
      const Reply& alone = Submit(make(i)).value();  // An idle scheduler finishes it within Submit.
      const Reply& reply = batched[i]->value();
      EXPECT_EQ(alone.batch_calls, 1);
      for (size_t j = 0; j < alone.outputs.size(); ++j) {
        EXPECT_EQ(reply.outputs.at(j).tensor.shape, alone.outputs[j].tensor.shape);
        EXPECT_TRUE(reply.outputs.at(j).tensor.bytes == alone.outputs[j].tensor.bytes);
      }
      sizes.push_back(reply.batch_calls);
    }
    return sizes;
  };
  const Shape shapes[] = {{1, 24}, {24}, {2, 3, 24}, {0, 24}, {33, 24}, {5, 24}};
  for (const char* model : {"dense", "sparse"}) {
    EXPECT_THAT(together([&](int i) { return SubmissionFor(model, X(i, shapes[i])); }, 6),
                ElementsAre(4, 4, 4, 1, 1, 4));
  }
  const auto with_options = [&](int i) {
    Submission submission =
        SubmissionFor("heads", X(i, i == 4 ? Shape{2, 1, 24} : Shape{i + 1, 24}));
    if (i % 2 == 1) submission.call.parameters.emplace_back("top_k", int64_t{3});
    submission.call.default_seed = kFirstFreshSeed;
    if (i % 3 == 0) submission.call.parameters.emplace_back("seed", int64_t{i});
    if (i % 4 == 2) submission.call.parameters.emplace_back("temperature", 10.0 * i);
    if (i == 8) submission.call.parameters.emplace_back("logits", true);
    if (i >= 5)
      submission.call.inputs.emplace_back(
          "banned", TensorView{DType::kI32, {1}, {i == 7 ? "\7\0\0\0" : "\5\0\0\0", 4}});
    return submission;
  };
  EXPECT_THAT(together(with_options, 10), testing::Each(10));
  const auto with_residual = [&](int i) {
    Submission submission = SubmissionFor("dense", X(i, {i + 1, 24}));
    if (i > 0) submission.call.inputs.emplace_back("residual", X(2 * i, {i + 1, 40}));
    return submission;
  };
  EXPECT_THAT(together(with_residual, 3), ElementsAre(1, 2, 2));
  EXPECT_THAT(together(
                  [&](int) {
                    return SubmissionFor("depthwise", X(0, {1, 24, 40}));
                  },
                  2),
              ElementsAre(1, 1));
  EXPECT_THAT(together(
                  [&](int) {
                    return SubmissionFor("dense", X(0, {30, 24}));
                  },
                  3),
              ElementsAre(2, 2, 1));
  results_.clear();
  EXPECT_EQ(scheduler_.memory().used(), 0);
}

TEST_F(SchedulerTest, ABadCallFailsAloneWithItsOwnMessage) {
  std::vector<float> bad(24);
  bad[7] = NAN;
  std::vector<const Result*> results;
  WhileBusy([&] {
    for (int i = 0; i < 9; ++i)
      results.push_back(&Submit(
          SubmissionFor("heads", i == 5 ? TensorView::Of<float>(bad, {1, 24}) : X(i, {1, 24}))));
  });
  for (int i = 0; i < 9; ++i) {
    if (i != 5) {
      EXPECT_THAT(results[i]->value().outputs[0].tensor.values<int32_t>(), ElementsAre(i));
      EXPECT_EQ(results[i]->value().batch_calls, 8);
    }
  }
  EXPECT_INVALID(*results[5], "x: got NaN at [0, 7]");
}

TEST_F(SchedulerTest, ALongListOfHeadsJoinsNoBatch) {
  const std::vector<int32_t> heads(100);
  std::vector<const Result*> results;
  WhileBusy([&] {
    for (const int64_t length : {2, 100, 2}) {
      Submission submission = SubmissionFor("heads", X(0, {1, 24}));
      submission.call.inputs.emplace_back(
          "heads", TensorView::Of(absl::MakeConstSpan(heads).first(length), {length}));
      results.push_back(&Submit(std::move(submission)));
    }
  });
  EXPECT_EQ(results[0]->value().batch_calls, 2);
  EXPECT_EQ(results[1]->value().batch_calls, 1);
}

TEST_F(SchedulerTest, ABatchBetweenSlicesPaysOnceForItsWeights) {
  std::string log;
  const auto model =
      std::make_shared<CountingModel>([&](const auto& names) { log += names + " "; });
  Submit(Scripted(8, [&](int64_t slice) {
    if (slice != 0) return;
    for (const char* name : {"a", "b", "c"})
      Submit({model, {.model = name, .inputs = {{"x", X(0, {1, 24})}}}});
  }));
  EXPECT_EQ(log, "abc abc abc ");
}

TEST_F(SchedulerTest, CallsJoinAndLeaveBetweenPasses) {
  std::string log;
  std::atomic<bool> cancelled = false;
  std::function<void(absl::string_view)> submit;
  const auto model = std::make_shared<CountingModel>([&](const std::string& names) {
    log += names + " ";
    if (log == "a ") submit("b");
    if (log == "a ab ") {
      for (const char* name : {"?", "c", "!", "d"}) submit(name);
    }
    cancelled = absl::StrContains(names, 'd');
  });
  submit = [&](absl::string_view name) {
    Submission submission = {model, {.model = name, .inputs = {{"x", X(0, {1, 24})}}}};
    if (name == "d") submission.cancelled = &cancelled;
    submission.done = [&log, name](const Result& reply) {
      absl::StrAppend(&log, "(", name, reply.ok() ? "" : " failed", ") ");
    };
    scheduler_.Submit(std::move(submission));
  };
  submit("a");
  EXPECT_EQ(log, "a ab abcd (a) (? failed) (! failed) (d failed) bc (b) c (c) ");
  EXPECT_EQ(scheduler_.memory().used(), 0);
  EXPECT_EQ(scheduler_.waiting(), 0);
}

TEST_F(SchedulerTest, ACallHoldsItsMemoryBetweenPassesWhileOtherModelsTakeTurns) {
  std::vector<int64_t> used;
  const auto other = Scripted(1, [&](int64_t) { used.push_back(scheduler_.memory().used()); });
  const auto model = std::make_shared<CountingModel>([&](const auto&) { Submit({other.model}); });
  EXPECT_TRUE(Submit({model, {.model = "a", .inputs = {{"x", X(0, {1, 24})}}}}).ok());
  EXPECT_THAT(used, ElementsAre(CountingModel::kBytes, CountingModel::kBytes, 0));
}

TEST_F(SchedulerTest, ModelsTakeTurns) {
  std::string order;
  const auto first = Scripted(1, [&](int64_t) { order += 'a'; }).model;
  const auto second = Scripted(1, [&](int64_t) { order += 'b'; }).model;
  WhileBusy([&] {
    for (const auto& model : {first, first, first, first, second, second}) Submit({model});
  });
  EXPECT_EQ(order, "ababaa");
}

TEST_F(SchedulerTest, SmallCallsRunBetweenTheSlicesOfAHugeOne) {
  std::string order;
  Submit(Scripted(8, [&](int64_t slice) {
    order += 'H';
    if (slice != 1) return;
    Submit(Scripted(3, [&](int64_t) { order += 'm'; }));  // This is too large to cut in.
    Submit(Scripted(1, [&](int64_t) { order += 's'; }));
  }));
  EXPECT_EQ(order, "HHsHHHHHHmmm");
}

TEST_F(SchedulerTest, AModelsSmallCallsDoNotCostItsLargeOnesTheirTurn) {
  // This call is over a quarter of the size of the 'B' calls, so it cannot run between their
  // slices.
  const std::vector<float> x(24 * 200000);
  Scheduler roomy(engine_, {});
  std::string order;
  const auto submit = [&](Submission submission, char letter) {
    submission.done = [&order, letter](const Result& reply) { order += reply.ok() ? letter : '!'; };
    roomy.Submit(std::move(submission));
  };
  const auto busy = Scripted(2, [&](int64_t slice) {
                      if (slice == 0) submit(SubmissionFor("dense", X(0, {24})), 's');
                    }).model;
  submit(Scripted(1,
                  [&](int64_t) {
                    for (int i = 0; i < 3; ++i) submit({busy}, 'B');
                    submit(SubmissionFor("dense", TensorView::Of<float>(x, {200000, 24})), 'L');
                  }),
         '.');
  EXPECT_EQ(order, ".sBLsBsB");
}

TEST_F(SchedulerTest, EveryOpsLongCallsHaveSlicesAndTheSameBits) {
  struct Counter : Supervisor {
    absl::Status Admit(const Cost& /*cost*/) override { return absl::OkStatus(); }
    absl::Status BetweenSlices(int64_t /*multiply_adds*/) override {
      return ++pauses > most ? absl::CancelledError() : absl::OkStatus();
    }
    int pauses = 0;
    int most = 100;
  };
  const std::vector<float> x = Random(13).Gaussians(24 * 170000);
  for (const char* name : {"heads", "dense", "depthwise", "sparse"}) {
    const Submission submission = SubmissionFor(
        name, TensorView::Of<float>(
                  x, name == std::string("depthwise") ? Shape{1, 24, 170000} : Shape{170000, 24}));
    Counter counter;
    const Engine supervised = {engine_.isa, pool_, {.supervisor = &counter}};
    EXPECT_TRUE(RunAlone(*submission.model, submission.call, supervised).value()[0].tensor.bytes ==
                RunAlone(*submission.model, submission.call, engine_).value()[0].tensor.bytes);
    EXPECT_GT(counter.pauses, 0) << name;
    counter.most = 0;
    EXPECT_TRUE(
        absl::IsCancelled(RunAlone(*submission.model, submission.call, supervised).status()));
  }
}

TEST_F(SchedulerTest, UnwantedCallsDoNotCompute) {
  std::atomic<bool> cancelled = false;
  int slices = 0;
  const auto counted = [&](int64_t slice) {
    ++slices;
    cancelled = slice == 2;
  };
  Submission running = Scripted(100, counted);
  running.cancelled = &cancelled;
  EXPECT_TRUE(absl::IsCancelled(Submit(std::move(running)).status()));
  EXPECT_EQ(slices, 3);

  const Result* results[2] = {};
  cancelled = false;
  WhileBusy([&] {
    Submission expired = Scripted(1, counted);
    expired.deadline = Clock::now();
    results[0] = &Submit(std::move(expired));
    Submission waiting = Scripted(1, counted);
    waiting.cancelled = &cancelled;
    results[1] = &Submit(std::move(waiting));
    cancelled = true;
  });
  EXPECT_TRUE(absl::IsDeadlineExceeded(results[0]->status()));
  EXPECT_TRUE(absl::IsCancelled(results[1]->status()));
  EXPECT_EQ(slices, 3);
}

TEST_F(SchedulerTest, OverloadIsRefusedAtOnceAndOnlyForThatModel) {
  WhileBusy([&] {
    for (int i = 0; i < 80; ++i) Submit(SubmissionFor("dense", X(0, {24})));
    EXPECT_EXHAUSTED(Submit(SubmissionFor("dense", X(0, {24}))),
                     "80 calls already wait for \"dense\"");
    Submit(SubmissionFor("heads", X(0, {1, 24})));
    EXPECT_EQ(scheduler_.waiting(), 81);
  });
  EXPECT_EQ(std::count_if(results_.begin(), results_.end(),
                          [](const Result& result) { return result.ok(); }),
            82);
}

TEST_F(SchedulerTest, OneConnectionLeavesRoomInAQueue) {
  const auto from = [&](const std::shared_ptr<Share>& connection) -> const Result& {
    Submission submission = SubmissionFor("dense", X(0, {24}));
    submission.connection = connection;
    return Submit(std::move(submission));
  };
  WhileBusy([&] {
    const auto greedy = std::make_shared<Share>(0);
    for (int i = 0; i < 75; ++i) from(greedy);
    EXPECT_EXHAUSTED(from(greedy), "75 calls already wait");
    from(std::make_shared<Share>(0));
    EXPECT_EQ(scheduler_.waiting(), 76);
  });
}

// The first call sleeps so that the model looks slow. A slow machine can only lengthen the sleep,
// which makes the refusal more certain.
TEST_F(SchedulerTest, TheMeasuredCostOfWhatWaitsRefusesACallAtOnce) {
  using std::chrono::milliseconds;
  int runs = 0;
  const auto model = Scripted(1, [&](int64_t) {
                       if (runs++ == 0) std::this_thread::sleep_for(milliseconds(100));
                     }).model;
  ASSERT_TRUE(Submit({model}).ok());
  WhileBusy([&] {
    for (int i = 0; i < 70; ++i) Submit({model});
    EXPECT_EXHAUSTED(Submit({.model = model, .deadline = Clock::now() + milliseconds(6000)}),
                     "cannot meet its deadline");
  });
  EXPECT_EQ(runs, 71);
}

TEST_F(SchedulerTest, RepliesHoldMemoryUntilTheyAreDropped) {
  const std::vector<float> x(24 * 4000);
  const auto run = [&]() -> const Result& {
    return Submit(SubmissionFor("dense", TensorView::Of<float>(x, {4000, 24})));
  };
  EXPECT_TRUE(run().ok());
  EXPECT_EQ(scheduler_.memory().used(), 4000 * 40 * 4);
  EXPECT_EXHAUSTED(run(), "--call-memory");
  results_.clear();
  EXPECT_TRUE(run().ok());
}

TEST_F(SchedulerTest, ManyThreadsEachGetTheirOwnAnswer) {
  constexpr int kCallers = 8;
  constexpr int kCalls = 200;
  ThreadPool pool(3);
  Scheduler scheduler({BestIsa(), pool}, {.max_queue = int64_t{kCallers} * kCalls});
  std::latch finished(int64_t{kCallers} * kCalls);
  std::vector<std::jthread> callers(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    callers[caller] = std::jthread([&, caller] {
      for (int i = 0; i < kCalls; ++i) {
        const int row = (caller + i) % 40;
        Submission submission = SubmissionFor(i % 3 == 0 ? "dense" : "heads", X(row, {1, 24}));
        const std::string expected =
            RunAlone(*submission.model, submission.call, engine_).value()[0].tensor.bytes;
        submission.done = [&, expected](Result reply) {
          EXPECT_TRUE(reply.value().outputs[0].tensor.bytes == expected);
          finished.count_down();
        };
        scheduler.Submit(std::move(submission));
      }
    });
  }
  finished.wait();
}

}  // namespace
}  // namespace lanewise
