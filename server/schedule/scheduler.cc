#include "server/schedule/scheduler.h"

#include <algorithm>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/runtime/slices.h"
#include "kernels/runtime/spin.h"
#include "server/models/out_of_memory.h"
#include "server/schedule/batch_plan.h"
#include "server/schedule/forecast.h"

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

absl::Status CheckAnyWanted(JobSpan jobs) {
  const Clock::time_point now = Clock::now();
  absl::Status status;
  for (const auto& job : jobs) {
    status = job->CheckWanted(now);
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

// One pass of a model, for one job or several.
class Scheduler::Execution final : public Supervisor {
 public:
  Execution(Scheduler& scheduler, JobSpan jobs, int depth)
      : scheduler_(scheduler), jobs_(jobs), depth_(depth), memory_(LeaseFor(*jobs[0])) {}

  // After a failure, the jobs that have no result may run again.
  absl::Status Run() {
    Engine engine = scheduler_.engine_;
    engine.limits.supervisor = this;
    const Model& model = *jobs_[0]->model;
    absl::InlinedVector<Model::Task*, 4> tasks;
    for (const auto& job : jobs_) {
      if (!job->result && job->task == nullptr) Begin(model, engine, *job);
      if (!job->result) tasks.push_back(job->task.get());
    }
    if (tasks.empty()) return absl::OkStatus();
    absl::Status status = model.Advance(tasks, engine);
    ended_ = Clock::now();
    if (status.ok() || absl::IsDeadlineExceeded(status) || absl::IsCancelled(status)) {
      for (const auto& job : jobs_) {
        if (!job->result) job->last_pass = ended_ - started_ - lent_;
      }
    }
    if (!status.ok()) return status;
    CountPass(std::ssize(tasks));
    for (const auto& job : jobs_) {
      if (job->result) continue;
      if (auto outputs = std::exchange(job->task->outputs, std::nullopt))
        Finish(*job, *std::move(outputs));
    }
    return absl::OkStatus();
  }

  absl::Status Admit(const Cost& cost) override {
    const int64_t bytes = cost.output_bytes + cost.scratch_bytes;
    return charged_->Grow(std::max<int64_t>(bytes - charged_->size(), 0));
  }

  absl::Status BetweenSlices(int64_t multiply_adds) override {
    const Clock::time_point paused = Clock::now();
    LANEWISE_RETURN_IF_ERROR(CheckAnyWanted(jobs_));
    // Calls that are long themselves may take half of this one's time, and no more.
    const bool behind = 2 * lent_ > paused - started_;
    const Queues::Room room = {
        .most_work = std::min(multiply_adds / 4, behind ? kSliceMultiplyAdds : multiply_adds),
        .spare = jobs_[0]->due - paused,
        .for_listeners = !behind && paused - started_ > kLongPass && !jobs_[0]->plays()};
    while (depth_ < kMostDepth && scheduler_.RunNext(room, depth_ + 1) &&
           Clock::now() - paused < kInterlude) {
    }
    lent_ += Clock::now() - paused;
    return absl::OkStatus();
  }

 private:
  Lease LeaseFor(const Job& job) const {
    return Lease(scheduler_.memory_, {job.connection, job.model->call_memory()});
  }

  // A task outlives this run, so its job is charged for it. A refusal costs the others nothing.
  void Begin(const Model& model, const Engine& engine, Job& job) {
    job.task_memory = LeaseFor(job);
    charged_ = &job.task_memory;
    const absl::Status begun = CatchingOutOfMemory([&] {
      if (job.turn != nullptr) {
        LANEWISE_ASSIGN_OR_RETURN(job.call.sequence, job.turn->Begin([&] {
          auto state = model.StartSequence(job.call, engine);
          job.task_memory.Set(0);  // The sequence is charged instead.
          return state;
        }));
      }
      LANEWISE_ASSIGN_OR_RETURN(job.task, model.Begin(job.call, engine));
      return absl::OkStatus();
    });
    charged_ = &memory_;
    if (!begun.ok()) job.result = begun;
  }

  void CountPass(int64_t calls) {
    for (const auto& job : jobs_) {
      ++job->passes;
      job->computed += job->last_pass;
      job->batch_calls = std::max(job->batch_calls, calls);
    }
  }

  void Finish(Job& job, std::vector<NamedTensor> outputs) {
    using std::chrono::microseconds;
    Reply reply = {
        .outputs = std::move(outputs),
        .fingerprint = job.model->fingerprint(),
        .seed = job.task->seed,
        .queue_us = std::chrono::floor<microseconds>(ended_ - job.arrived - job.computed).count(),
        .compute_us = std::chrono::ceil<microseconds>(job.computed).count(),
        .batch_calls = job.batch_calls,
        .memory = LeaseFor(job),
        .more = job.task->more};
    // The outputs were charged to the task or to this run, and now pass to the reply.
    const int64_t bytes = BytesOf(reply.outputs);
    const int64_t held = reply.more ? job.task->held_bytes : 0;
    const int64_t passed_on = bytes + std::max<int64_t>(held - job.task_memory.size(), 0);
    memory_.Set(std::max<int64_t>(memory_.size() - passed_on, 0));
    job.task_memory.Set(held);
    reply.memory.Set(bytes);
    if (reply.more) {
      job.listening.Add(*job.model, reply.outputs[0].tensor, job.last_pass, ended_);
    } else {
      job.task = nullptr;
    }
    if (job.turn != nullptr) job.turn->Commit();
    if (job.call.parts) {
      // To the timings, all its parts together are one pass.
      job.passes = 1;
      job.last_pass = reply.more ? Clock::duration() : job.computed;
    }
    job.result = std::move(reply);
  }

  Scheduler& scheduler_;
  const JobSpan jobs_;
  const int depth_;
  const Clock::time_point started_ = Clock::now();
  Clock::duration lent_ = {};  // To other jobs.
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

absl::Status Scheduler::Enqueue(std::unique_ptr<Job>& job) {
  LANEWISE_RETURN_IF_ERROR(CheckCall(*job->model, job->call));
  job->arrived = job->due = Clock::now();
  job->work = job->model->Work(job->call);
  if (const int64_t rows = job->model->Rows(job->call).value_or(0); rows <= kMostRowsToJoin)
    job->rows = rows;
  const Lock lock = LockSoon(mutex_);
  job->timings = &TimingsOf(job->model);
  job->expected = job->timings->PassTime(job->work) * job->passes_left();
  job->longest_pass = job->timings->LongestPassTime(job->work);
  LANEWISE_RETURN_IF_ERROR(job->CheckWanted(job->arrived));
  LANEWISE_RETURN_IF_ERROR(CheckRoomInQueue(*job));
  LANEWISE_RETURN_IF_ERROR(CheckInTime(*job, queues_, engine_.pool.threads()));
  queues_.Add(std::move(job));
  return absl::OkStatus();
}

// As with any budget, one connection must leave some of a queue to the others.
absl::Status Scheduler::CheckRoomInQueue(const Job& job) const {
  const Queues::JobList* waiting = queues_.WaitingFor(job.model.get());
  if (waiting == nullptr || job.continues()) return absl::OkStatus();
  const auto fits = [&](int64_t all, int64_t own) {
    return options_.max_queue - all - 1 >= (own + 1) / Holders::kConnectionHoldsPerFree;
  };
  if (fits(std::ssize(*waiting), std::ssize(*waiting))) return absl::OkStatus();
  int64_t all = 0;
  int64_t own = 0;
  for (const auto& other : *waiting) {
    if (other->continues()) continue;  // It was never refused, so it takes nobody's room.
    ++all;
    if (job.connection != nullptr && other->connection == job.connection) ++own;
  }
  if (fits(all, own)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the server is overloaded: ", all,
                                                   " calls already wait for ",
                                                   Quote(job.call.model), " (--max-queue)"));
}

Timings& Scheduler::TimingsOf(const std::shared_ptr<const Model>& model) {
  if (const auto found = timings_.find(model); found != timings_.end()) return found->second;
  std::erase_if(timings_, [](const auto& each) { return each.first.expired(); });
  return timings_[model];
}

void Scheduler::Submit(Job job) {
  auto owned = std::make_unique<Job>(std::move(job));
  if (const absl::Status status = Enqueue(owned); !status.ok()) {
    owned->done(status);
    // The next chunk of its sequence may have been waiting for it.
    if (std::exchange(owned, nullptr)->turn == nullptr) return;
  }
  while (RunNext({}, 0)) {
  }
}

void Scheduler::Resume(std::unique_ptr<Job> job) {
  {
    const Lock lock = LockSoon(mutex_);
    const Clock::time_point now = Clock::now();
    job->expected = std::max(job->timings->PassTime(job->work) - job->computed, {});
    job->longest_pass = job->listening.next_part_time();
    // Its audio may outlast its deadline, so it keeps enough of its time for all that is left.
    const Clock::duration kept = std::max((job->deadline - job->arrived) / 2, 4 * job->expected);
    job->due = std::min(job->listening.NextDue(now), std::max(job->deadline - kept, now));
    queues_.Add(std::move(job));
  }
  while (RunNext({}, 0)) {
  }
}

void Scheduler::Deliver(Jobs& jobs) {
  for (std::unique_ptr<Job>& job : jobs) {
    absl::StatusOr<Reply> reply = std::exchange(job->result, std::nullopt).value();
    if (!reply.ok() || !reply->more) {
      job->task = nullptr;  // It borrows from the request.
      job->done(std::move(reply));
      continue;
    }
    const auto done = job->done;
    reply->resume = [this, left = Clock::now(),
                     paused = std::make_shared<std::unique_ptr<Job>>(std::move(job))] {
      (*paused)->arrived += Clock::now() - left;  // That was no time in a queue.
      Resume(std::move(*paused));
    };
    done(std::move(reply));
  }
  jobs.clear();
}

bool Scheduler::RunNext(const Queues::Room& room, int depth) {
  const int places = depth == 0 ? 1 : 0;
  const Queues::Lane lane = depth == 0 ? Queues::kOwnPlace : Queues::kBetweenSlices;
  Jobs dropped;
  Lock lock = LockSoon(mutex_);
  if (free_places_ < places) return false;
  Jobs jobs = queues_.Take(lane, room, dropped);
  if (!jobs.empty()) free_places_ -= places;
  lock.unlock();
  const bool any_dropped = !dropped.empty();
  Deliver(dropped);
  if (jobs.empty()) return any_dropped;

  Run(jobs, depth);
  // Another thread may start the next batch while this one sends its replies.
  LockSoon(lock);
  free_places_ += places;
  queues_.Release(lane, jobs);
  lock.unlock();
  Deliver(jobs);
  return true;
}

void Scheduler::Run(JobSpan jobs, int depth) {
  absl::Status status = CheckAnyWanted(jobs);
  bool repeatable = true;
  if (status.ok()) {
    status = CatchingOutOfMemory([&] {
      repeatable = false;  // An exception may leave a task half advanced.
      absl::Status outcome = Execution(*this, jobs, depth).Run();
      repeatable = true;
      return outcome;
    });
  }
  if (status.ok()) return;
  if (jobs.size() == 1 || !repeatable) {
    for (const auto& job : jobs) {
      if (!job->result) job->result = status;
    }
    return;
  }
  // Halving finds the call at fault, which then gets the very error that it would get alone.
  Run(jobs.first(jobs.size() / 2), depth);
  Run(jobs.subspan(jobs.size() / 2), depth);
}

}  // namespace lanewise
