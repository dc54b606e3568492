// Tests the order in which calls in parts and chunks of sequences run. Nothing here is timed: a
// scripted call occupies the scheduler's one thread while the others queue.
#include <deque>
#include <thread>

#include "server/schedule/scheduler.h"
#include "tests/server/scripted_models.h"
#include "tests/support/testing.h"

namespace lanewise {
namespace {

// A fake voice. Tests tell its calls apart by the name in their `model` field. A call in parts has
// three, each of which plays for an hour if that name is "far", and otherwise for no time at all. A
// chunk called "?" is refused.
class SpeakingModel : public Model {
 public:
  static constexpr int64_t kHeldBytes = 1000;

  explicit SpeakingModel(std::function<void(const std::string&)> slice)
      : Model({.parameters = {"sequence_id"}, .properties = {{"sample_rate", "1"}}}),
        slice_(std::move(slice)) {}

  absl::StatusOr<std::unique_ptr<SequenceState>> StartSequence(
      const Call& /*call*/, const Engine& /*engine*/) const override {
    return std::make_unique<SequenceState>();
  }
  absl::StatusOr<std::unique_ptr<Task>> Begin(const Call& call,
                                              const Engine& /*engine*/) const override {
    if (call.model == "?") return Invalid("refused");
    auto task = std::make_unique<Speech>();
    task->name = call.model;
    task->left = call.parts ? 3 : 1;
    task->held_bytes = kHeldBytes;
    return task;
  }
  absl::Status Advance(absl::Span<Task* const> tasks, const Engine& engine) const override {
    std::string names;
    for (Task* task : tasks) absl::StrAppend(&names, static_cast<Speech*>(task)->name);
    slice_(names);
    LANEWISE_RETURN_IF_ERROR(engine.limits.supervisor->BetweenSlices(Work({})));
    for (Task* task : tasks) {
      auto& speech = static_cast<Speech&>(*task);
      speech.more = --speech.left > 0;
      speech.outputs = {{{"y", Tensor::Zeros(DType::kU8, {speech.name == "far" ? 3600 : 0})}}};
    }
    return absl::OkStatus();
  }
  int64_t Work(const Call& /*call*/) const override { return kSliceMultiplyAdds; }
  std::optional<int64_t> Rows(const Call& call) const override { return call.parts ? 0 : 1; }

 private:
  struct Speech : Task {
    absl::string_view name;
    int left = 0;
  };

  std::function<void(const std::string&)> slice_;
};

class ListenersTest : public testing::Test {
 protected:
  using Replies = std::deque<absl::StatusOr<Reply>>;

  Replies& Submit(Submission submission) {
    Replies& replies = replies_.emplace_back();
    submission.done = [&replies](absl::StatusOr<Reply> reply) {
      replies.push_back(std::move(reply));
    };
    scheduler_.Submit(std::move(submission));
    return replies;
  }
  Submission InParts(const char* name) const { return {model_, {.model = name, .parts = true}}; }
  Submission Chunk(const char* name, int64_t id, bool starts) const {
    Submission submission = {model_, {.model = name}};
    submission.turn = sequences_->Arrive()->Join({}, {id, starts, false}, model_);
    return submission;
  }
  // A chunk of sequence 1 that finds its model as the server's do, when `newest` is being served.
  Submission ChunkFor(std::shared_ptr<const Model> newest, const char* name, bool starts,
                      bool ends) const {
    const SequenceChunk chunk = {int64_t{1}, starts, ends};
    const auto arrival = sequences_->Arrive();
    Submission submission = {arrival->ModelOf({}, chunk), {.model = name}};
    if (submission.model == nullptr) submission.model = std::move(newest);
    submission.turn = arrival->Join({}, chunk, submission.model);
    return submission;
  }
  void WhileBusy(const std::function<void()>& submit) {
    Submit({std::make_shared<ScriptedModel>(1, [&](int64_t) { submit(); })});
  }

  std::vector<std::string> passes_;
  std::function<void()> during_next_pass_;
  const std::shared_ptr<Model> model_ =
      std::make_shared<SpeakingModel>([this](const std::string& names) {
        passes_.push_back(names);
        if (during_next_pass_) std::exchange(during_next_pass_, nullptr)();
      });
  const std::shared_ptr<Model> reloaded_ = std::make_shared<SpeakingModel>(
      [this](const std::string& names) { passes_.push_back("reloaded " + names); });
  ThreadPool pool_{1};
  Scheduler scheduler_{{BestIsa(), pool_}, {.max_queue = 4}};
  Budget places_{8, "open sequences", "--max-sequences"};
  const std::shared_ptr<Sequences> sequences_ = std::make_shared<Sequences>(
      Sequences::Budgets{places_, nullptr, scheduler_.memory(), nullptr});
  std::deque<Replies> replies_;
};

TEST_F(ListenersTest, WhoeverHasLeastAudioGoesFirst) {
  Replies& far = Submit(InParts("far"));
  Replies& dry = Submit(InParts("dry"));
  passes_.clear();
  WhileBusy([&] {
    far[0]->resume();
    Submit(InParts("new"));
    dry[0]->resume();
  });
  // A stall of the machine can change the order of the first two.
  EXPECT_THAT(passes_, testing::UnorderedElementsAre("dry", "new", "far"));
  EXPECT_EQ(passes_.back(), "far");
}

TEST_F(ListenersTest, ACallThatIsKnownToBeShortCutsIntoAPartThatIsNotWantedYet) {
  Replies& far = Submit(InParts("far"));
  const auto cuts_in = [&] {
    const size_t before = far.size();
    std::optional<bool> far_was_unfinished;
    during_next_pass_ = [&] {
      Submit({model_, {.model = "new"}});
      during_next_pass_ = [&] { far_was_unfinished = far.size() == before; };
    };
    far.back()->resume();
    return far_was_unfinished.value();
  };
  EXPECT_FALSE(cuts_in());  // No whole call has been timed yet.
  EXPECT_TRUE(cuts_in());
}

TEST_F(ListenersTest, ACallWhoseAudioOutlastsItsDeadlineDoesNotWaitForItsListener) {
  Replies& patient = Submit(InParts("far"));
  Submission submission = InParts("far");
  submission.deadline = Clock::now() + std::chrono::minutes(30);
  Replies& hurried = Submit(std::move(submission));
  bool hurried_went_first = false;
  WhileBusy([&] {
    patient[0]->resume();
    hurried[0]->resume();
    during_next_pass_ = [&] {
      during_next_pass_ = [&] { hurried_went_first = hurried.size() == 2; };
    };
  });
  EXPECT_TRUE(hurried_went_first);
}

TEST_F(ListenersTest, APartThatIsSlowToMakeIsDueEarlier) {
  using std::chrono::seconds;
  const Clock::time_point now = Clock::now();
  const auto due_after = [&](seconds took) {
    Listening listening;
    listening.Add(*model_, Tensor::Zeros(DType::kU8, {65536}), took, now);
    return listening.NextDue(now) - now;
  };
  EXPECT_EQ(due_after(seconds(0)), std::chrono::milliseconds(65'535'500));
  EXPECT_EQ(due_after(seconds(0)) - due_after(seconds(100)), seconds(200));
  EXPECT_LT(due_after(seconds(40000)), seconds(0));
}

TEST_F(ListenersTest, APartWaitsToBeResumedAndACallThatIsDroppedFreesItsMemory) {
  Replies& whole = Submit(InParts("a"));
  for (const size_t count : {1, 2}) {
    ASSERT_EQ(whole.size(), count);
    EXPECT_EQ(scheduler_.memory().used(), SpeakingModel::kHeldBytes);
    whole.back()->resume();
  }
  EXPECT_FALSE(whole.at(2)->more);
  EXPECT_EQ(scheduler_.memory().used(), 0);

  Submit(InParts("b")).clear();
  EXPECT_EQ(scheduler_.memory().used(), 0);

  std::atomic<bool> cancelled = false;
  Submission submission = InParts("c");
  submission.cancelled = &cancelled;
  Replies& hung_up = Submit(std::move(submission));
  during_next_pass_ = [&] { cancelled = true; };
  hung_up[0]->resume();
  EXPECT_TRUE(absl::IsCancelled(hung_up.at(1).status()));
  EXPECT_EQ(scheduler_.memory().used(), 0);
}

TEST_F(ListenersTest, SequencesSharePassesAndEachKeepsItsOrderEvenPastAFullQueue) {
  WhileBusy([&] {
    Submission first = Chunk("a", 1, true);
    Submit(Chunk("x", 2, true));
    Submit(Chunk("b", 1, false));  // Chunk "b" is submitted before chunk "a".
    Submit(std::move(first));
    Submit(Chunk("?", 1, false));
    Submit(Chunk("c", 1, false));
    // Only first chunks take room in the queue.
    Submit(Chunk("p", 3, true));
    Submit(Chunk("q", 4, true));
    Submit(Chunk("y", 2, false));
    EXPECT_EXHAUSTED(Submit(Chunk("z", 5, true)).at(0), "--max-queue");
  });
  EXPECT_THAT(passes_, testing::ElementsAre("xapq", "by", "c"));
  EXPECT_EQ(places_.used(), 4);
}

TEST_F(ListenersTest, AChunkRunsOnceTheOneBeforeItIsRefusedOrDropped) {
  Submit(Chunk("a", 1, true));
  Submission refused = Chunk("b", 1, false);
  refused.call.parameters.emplace_back("unknown", true);
  const Replies& next = Submit(Chunk("c", 1, false));
  EXPECT_TRUE(next.empty());
  Submit(std::move(refused));
  EXPECT_TRUE(next.at(0).ok());

  std::atomic<bool> cancelled = false;
  WhileBusy([&] {
    Submission dropped = Chunk("d", 1, false);
    dropped.cancelled = &cancelled;
    Submit(std::move(dropped));
    Submit(Chunk("e", 1, false));
    cancelled = true;
  });
  EXPECT_THAT(passes_, testing::ElementsAre("a", "c", "e"));
}

TEST_F(ListenersTest, ASequenceThatStartsAfterAReloadGetsTheNewModelThoughItsIdIsStillInUse) {
  Submit(ChunkFor(model_, "a", true, false));
  WhileBusy([&] {
    Submit(ChunkFor(reloaded_, "refused", true, false));
    Submit(ChunkFor(reloaded_, "b", false, true));
    Submit(ChunkFor(reloaded_, "c", true, false));
    Submit(ChunkFor(reloaded_, "d", false, false));
  });
  Submit(ChunkFor(model_, "e", false, true));
  EXPECT_THAT(passes_, testing::ElementsAre("a", "b", "reloaded c", "reloaded d", "reloaded e"));
  EXPECT_EQ(places_.used(), 0);
}

TEST_F(ListenersTest, ASequenceKeepsItsModelPastAStartOrAnEndThatFails) {
  WhileBusy([&] {
    Submit(ChunkFor(model_, "a", true, false));
    Submit(ChunkFor(reloaded_, "refused", true, false));
    Submit(ChunkFor(reloaded_, "b", false, false));
    Submit(ChunkFor(reloaded_, "?", false, true));
    Submit(ChunkFor(reloaded_, "c", false, false));
  });
  EXPECT_THAT(passes_, testing::ElementsAre("a", "b", "c"));
}

TEST_F(ListenersTest, AChunkNeverRunsOnTheStateOfAnotherModel) {
  Submit(ChunkFor(model_, "a", true, false));
  WhileBusy([&] {
    Submit(ChunkFor(reloaded_, "?", false, true));
    Submit(ChunkFor(reloaded_, "b", true, false));
    Submit(ChunkFor(reloaded_, "c", false, false));
  });
  EXPECT_INVALID(replies_.back().at(0), "follows a start that was refused");
  Submit(ChunkFor(reloaded_, "d", false, true));
  EXPECT_THAT(passes_, testing::ElementsAre("a", "d"));
}

TEST_F(ListenersTest, AFailedCallHoldsNothingOnceItHasItsReply) {
  auto model = std::make_shared<SpeakingModel>([](const std::string& /*names*/) {});
  const std::weak_ptr<Model> watched = model;
  Submission submission = ChunkFor(std::move(model), "?", true, false);
  bool answered = false;
  submission.done = [&](const absl::StatusOr<Reply>& reply) {
    EXPECT_INVALID(reply, "refused");
    EXPECT_EQ(places_.used(), 0);
    EXPECT_TRUE(watched.expired());
    answered = true;
  };
  scheduler_.Submit(std::move(submission));
  EXPECT_TRUE(answered);
}

TEST_F(ListenersTest, AChunkWaitsForEarlierRequestsToBeParsed) {
  auto earlier = sequences_->Arrive();
  const auto later = sequences_->Arrive();
  const SequenceChunk chunk = {int64_t{1}, false, false};
  std::shared_ptr<const Model> found;
  std::thread parser([&] { found = later->ModelOf({}, chunk); });
  const auto turn = std::exchange(earlier, nullptr)->Join({}, {chunk.id, true, false}, model_);
  parser.join();
  EXPECT_EQ(found, model_);
}

}  // namespace
}  // namespace lanewise
