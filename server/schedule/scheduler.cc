#include "server/schedule/scheduler.h"

#include <algorithm>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/slices.h"
#include "kernels/runtime/spin.h"
#include "server/memory/budget.h"
#include "server/schedule/batch_plan.h"
#include "server/schedule/queues.h"

namespace lanewise {
namespace {

constexpr int kMostDepth = 8;
// How long small calls may hold up a long one at a time: about a slice.
constexpr std::chrono::milliseconds kInterlude(3);
// A pass that has taken this long lets listeners in, whatever the size of their calls.
constexpr std::chrono::milliseconds kLongPass(40);

absl::Status CheckCall(const Model& model, const Call& call) {
  if (!call.fingerprint.empty() && call.fingerprint != model.fingerprint()) {
    return absl::FailedPreconditionError(absl::StrCat("fingerprint: got ", Quote(call.fingerprint),
                                                      ", but this server's ", Quote(call.model),
                                                      " has ", Quote(model.fingerprint())));
  }
  return model.description().CheckNames(call);
}

absl::Status CheckAnyWanted(SubmissionSpan submissions) {
  const Clock::time_point now = Clock::now();
  absl::Status status;
  for (const auto& submission : submissions) {
    status = submission->CheckWanted(now);
    if (status.ok()) break;
  }
  return status;
}

int64_t BytesOf(const std::vector<NamedTensor>& outputs) {
  int64_t bytes = 0;
  for (const NamedTensor& output : outputs) bytes += std::ssize(output.tensor.bytes);
  return bytes;
}

}  // namespace

// One pass of a model, for one call or several.
class Scheduler::Pass final : public Supervisor {
 public:
  Pass(Scheduler& scheduler, SubmissionSpan submissions, int depth)
      : scheduler_(scheduler),
        submissions_(submissions),
        depth_(depth),
        memory_(LeaseFor(*submissions[0])) {}

  // If this fails, the calls that have no result are unchanged and may run again.
  absl::Status Run() {
    Engine engine = scheduler_.engine_;
    engine.limits.supervisor = this;
    const Model& model = *submissions_[0]->model;
    absl::InlinedVector<Model::Task*, 4> tasks;
    for (const auto& submission : submissions_) {
      if (!submission->result && submission->task == nullptr) Begin(model, engine, *submission);
      if (!submission->result) tasks.push_back(submission->task.get());
    }
    if (tasks.empty()) return absl::OkStatus();
    absl::Status status = model.Advance(tasks, engine);
    ended_ = Clock::now();
    if (status.ok() || absl::IsDeadlineExceeded(status) || absl::IsCancelled(status)) {
      for (const auto& submission : submissions_) {
        if (!submission->result) submission->last_pass = ended_ - started_ - lent_;
      }
    }
    if (!status.ok()) return status;
    CountPass(std::ssize(tasks));
    for (const auto& submission : submissions_) {
      if (submission->result) continue;
      if (auto outputs = std::exchange(submission->task->outputs, std::nullopt))
        Finish(*submission, *std::move(outputs));
    }
    return absl::OkStatus();
  }

  absl::Status Admit(const Cost& cost) override {
    const int64_t bytes = cost.output_bytes + cost.scratch_bytes;
    return charged_->Grow(std::max<int64_t>(bytes - charged_->size(), 0));
  }

  absl::Status BetweenSlices(int64_t multiply_adds) override {
    const Clock::time_point paused = Clock::now();
    LANEWISE_RETURN_IF_ERROR(CheckAnyWanted(submissions_));
    // Other calls may take up to half of this pass's time. Past that, only those of at most one
    // slice are let in.
    const bool behind = 2 * lent_ > paused - started_;
    const Queues::Room room = {
        .most_work = std::min(multiply_adds / 4, behind ? kSliceMultiplyAdds : multiply_adds),
        .spare = submissions_[0]->due - paused,
        .for_listeners = !behind && paused - started_ > kLongPass && !submissions_[0]->plays()};
    while (depth_ < kMostDepth && scheduler_.RunNext(room, depth_ + 1) &&
           Clock::now() - paused < kInterlude) {
    }
    lent_ += Clock::now() - paused;
    return absl::OkStatus();
  }

 private:
  Lease LeaseFor(const Submission& submission) const {
    return Lease(scheduler_.memory_, {submission.connection, submission.model->call_memory()});
  }

  // Makes the call's task. A task outlives this pass, so its memory is charged to the call. A call
  // that is refused here does not affect the others.
  void Begin(const Model& model, const Engine& engine, Submission& submission) {
    submission.task_memory = LeaseFor(submission);
    charged_ = &submission.task_memory;
    const absl::Status begun = CatchingOutOfMemory([&] {
      if (submission.turn != nullptr) {
        LANEWISE_ASSIGN_OR_RETURN(submission.call.sequence, submission.turn->Begin([&] {
          auto state = model.StartSequence(submission.call, engine);
          submission.task_memory.Set(0);  // The sequence is charged instead.
          return state;
        }));
      }
      LANEWISE_ASSIGN_OR_RETURN(submission.task, model.Begin(submission.call, engine));
      return absl::OkStatus();
    });
    charged_ = &memory_;
    if (!begun.ok()) submission.result = begun;
  }

  void CountPass(int64_t calls) {
    for (const auto& submission : submissions_) {
      ++submission->passes;
      submission->computed += submission->last_pass;
      submission->batch_calls = std::max(submission->batch_calls, calls);
    }
  }

  void Finish(Submission& submission, std::vector<NamedTensor> outputs) {
    using std::chrono::microseconds;
    Reply reply = {.outputs = std::move(outputs),
                   .fingerprint = submission.model->fingerprint(),
                   .seed = submission.task->seed,
                   .queue_us = std::chrono::floor<microseconds>(ended_ - submission.arrived -
                                                                submission.computed)
                                   .count(),
                   .compute_us = std::chrono::ceil<microseconds>(submission.computed).count(),
                   .batch_calls = submission.batch_calls,
                   .memory = LeaseFor(submission),
                   .more = submission.task->more};
    // The outputs were charged to the task or to this pass. The charge now moves to the reply.
    const int64_t bytes = BytesOf(reply.outputs);
    const int64_t held = reply.more ? submission.task->held_bytes : 0;
    const int64_t passed_on = bytes + std::max<int64_t>(held - submission.task_memory.size(), 0);
    memory_.Set(std::max<int64_t>(memory_.size() - passed_on, 0));
    submission.task_memory.Set(held);
    reply.memory.Set(bytes);
    if (reply.more) {
      submission.listening.Add(*submission.model, reply.outputs[0].tensor, submission.last_pass,
                               ended_);
    } else {
      submission.task = nullptr;
    }
    if (submission.turn != nullptr) submission.turn->Commit();
    if (submission.call.parts) {
      // The timings count all the parts of a call together as one pass.
      submission.passes = 1;
      submission.last_pass = reply.more ? Clock::duration() : submission.computed;
    }
    submission.result = std::move(reply);
  }

  Scheduler& scheduler_;
  const SubmissionSpan submissions_;
  const int depth_;
  const Clock::time_point started_ = Clock::now();
  Clock::duration lent_ = {};  // The time that other calls took between this pass's slices.
  Clock::time_point ended_;
  Lease memory_;
  Lease* charged_ = &memory_;
};

Scheduler::Scheduler(const Engine& engine, const SchedulerOptions& options)
    : engine_(engine),
      options_(options),
      memory_(options.memory_bytes, "bytes held for calls", "--call-memory"),
      free_places_(engine.pool.threads()) {}

int64_t Scheduler::waiting() const {
  const Lock lock(mutex_);
  return queues_.length();
}

absl::Status Scheduler::Enqueue(std::unique_ptr<Submission>& submission) {
  LANEWISE_RETURN_IF_ERROR(CheckCall(*submission->model, submission->call));
  submission->arrived = submission->due = Clock::now();
  submission->work = submission->model->Work(submission->call);
  if (const int64_t rows = submission->model->Rows(submission->call).value_or(0);
      rows <= kMostRowsToJoin)
    submission->rows = rows;
  const Lock lock = LockSoon(mutex_);
  submission->timings = &TimingsOf(submission->model);
  submission->expected =
      submission->timings->PassTime(submission->work) * submission->passes_left();
  submission->longest_pass = submission->timings->LongestPassTime(submission->work);
  LANEWISE_RETURN_IF_ERROR(submission->CheckWanted(submission->arrived));
  LANEWISE_RETURN_IF_ERROR(CheckRoomInQueue(*submission));
  LANEWISE_RETURN_IF_ERROR(CheckInTime(*submission, queues_, engine_.pool.threads()));
  queues_.Add(std::move(submission));
  return absl::OkStatus();
}

// As with any budget, one connection must leave some of a queue to the others.
absl::Status Scheduler::CheckRoomInQueue(const Submission& submission) const {
  const Queues::SubmissionList* waiting = queues_.WaitingFor(submission.model.get());
  if (waiting == nullptr || submission.continues()) return absl::OkStatus();
  const auto fits = [&](int64_t all, int64_t own) {
    return options_.max_queue - all - 1 >= (own + 1) / Holders::kConnectionHoldsPerFree;
  };
  if (fits(std::ssize(*waiting), std::ssize(*waiting))) return absl::OkStatus();
  int64_t all = 0;
  int64_t own = 0;
  for (const auto& other : *waiting) {
    // A call that continues is never refused, so it does not count against the limit.
    if (other->continues()) continue;
    ++all;
    if (submission.connection != nullptr && other->connection == submission.connection) ++own;
  }
  if (fits(all, own)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the server is overloaded: ", all,
                                                   " calls already wait for ",
                                                   Quote(submission.call.model), " (--max-queue)"));
}

Timings& Scheduler::TimingsOf(const std::shared_ptr<const Model>& model) {
  if (const auto found = timings_.find(model); found != timings_.end()) return found->second;
  std::erase_if(timings_, [](const auto& each) { return each.first.expired(); });
  return timings_[model];
}

void Scheduler::Submit(Submission submission) {
  auto owned = std::make_unique<Submission>(std::move(submission));
  if (const absl::Status status = Enqueue(owned); !status.ok()) {
    owned->End(status);
    // The next chunk of its sequence may have been waiting for it.
    if (std::exchange(owned, nullptr)->turn == nullptr) return;
  }
  while (RunNext({}, 0)) {
  }
}

void Scheduler::Resume(std::unique_ptr<Submission> submission) {
  {
    const Lock lock = LockSoon(mutex_);
    const Clock::time_point now = Clock::now();
    submission->expected =
        std::max(submission->timings->PassTime(submission->work) - submission->computed, {});
    submission->longest_pass = submission->listening.next_part_time();
    // Its audio may play on past its deadline. So the next part is due early enough to make all the
    // rest in time.
    const Clock::duration kept =
        std::max((submission->deadline - submission->arrived) / 2, 4 * submission->expected);
    submission->due =
        std::min(submission->listening.NextDue(now), std::max(submission->deadline - kept, now));
    queues_.Add(std::move(submission));
  }
  while (RunNext({}, 0)) {
  }
}

void Scheduler::Deliver(Submissions& submissions) {
  for (std::unique_ptr<Submission>& submission : submissions) {
    absl::StatusOr<Reply> reply = std::exchange(submission->result, std::nullopt).value();
    if (!reply.ok() || !reply->more) {
      submission->End(std::move(reply));
      continue;
    }
    const auto done = submission->done;
    reply->resume = [this, left = Clock::now(),
                     paused =
                         std::make_shared<std::unique_ptr<Submission>>(std::move(submission))] {
      (*paused)->arrived += Clock::now() - left;  // Waiting for the caller is not queue time.
      Resume(std::move(*paused));
    };
    done(std::move(reply));
  }
  submissions.clear();
}

bool Scheduler::RunNext(const Queues::Room& room, int depth) {
  const int places = depth == 0 ? 1 : 0;
  const Queues::Lane lane = depth == 0 ? Queues::kOwnPlace : Queues::kBetweenSlices;
  Submissions dropped;
  Lock lock = LockSoon(mutex_);
  if (free_places_ < places) return false;
  Submissions submissions = queues_.Take(lane, room, dropped);
  if (!submissions.empty()) free_places_ -= places;
  lock.unlock();
  const bool any_dropped = !dropped.empty();
  Deliver(dropped);
  if (submissions.empty()) return any_dropped;

  Run(submissions, depth);
  // Another thread may start the next batch while this one sends its replies.
  LockSoon(lock);
  free_places_ += places;
  queues_.Release(lane, submissions);
  lock.unlock();
  Deliver(submissions);
  return true;
}

void Scheduler::Run(SubmissionSpan submissions, int depth) {
  absl::Status status = CheckAnyWanted(submissions);
  bool repeatable = true;
  if (status.ok()) {
    status = CatchingOutOfMemory([&] {
      repeatable = false;  // An exception may leave a task half advanced.
      absl::Status outcome = Pass(*this, submissions, depth).Run();
      repeatable = true;
      return outcome;
    });
  }
  if (status.ok()) return;
  if (submissions.size() == 1 || !repeatable) {
    for (const auto& submission : submissions) {
      if (!submission->result) submission->result = status;
    }
    return;
  }
  // Halving finds the call at fault, which then gets the very error that it would get alone.
  Run(submissions.first(submissions.size() / 2), depth);
  Run(submissions.subspan(submissions.size() / 2), depth);
}

}  // namespace lanewise
