#include "server/schedule/forecast.h"

#include <algorithm>
#include <queue>
#include <vector>

#include "kernels/runtime/slices.h"
#include "server/schedule/batch_plan.h"

namespace lanewise {
namespace {

// The times at which the places fall free.
class Places {
 public:
  Places(int count, Clock::time_point now) : free_at_({}, std::vector(count, now)) {}

  Clock::time_point first_free() const { return free_at_.top(); }

  // Gives the time at which it ends.
  Clock::time_point Occupy(Clock::duration time) {
    const Clock::time_point end = first_free() + time;
    free_at_.pop();
    free_at_.push(end);
    return end;
  }

 private:
  std::priority_queue<Clock::time_point, std::vector<Clock::time_point>, std::greater<>> free_at_;
};

// Plays the queues forward, as far as the turn of one job that has just arrived.
class Forecast {
 public:
  Forecast(const Job& job, const Queues& queues, int places)
      : job_(job), threads_(places), places_(places, job.arrived), batch_free_(job.arrived) {
    for (const Queues::Running& running : queues.running()) {
      if (CutsInto(running.work)) continue;
      const Clock::time_point end =
          places_.Occupy(std::max(running.ends, job.arrived) - job.arrived);
      if (running.model == job.model.get() && running.batch) batch_free_ = end;
    }
    const Queues::JobList* own = queues.WaitingFor(job.model.get());
    const int64_t turns = own == nullptr ? 1 : PlayOwn(*own);
    queues.ForEach([&](const Queues::JobList& jobs) {
      if (&jobs != own) PlayOther(jobs, turns);
    });
  }

  Clock::duration wait() const { return Start() - job_.arrived; }
  Clock::duration run() const {
    BatchPlan batch = last_;
    batch.Add(job_);
    return batch.pass_time() * job_.passes_left();
  }

 private:
  // Whether the job would run between the slices of that much work, and so need not wait for it.
  bool CutsInto(int64_t work) const {
    return job_.work <= work / 4 && work > kSliceMultiplyAdds * threads_;
  }

  Clock::time_point Start() const {
    return std::max(places_.first_free(), job_.rows > 0 ? batch_free_ : job_.arrived);
  }

  // Gives how many turns the model takes, the job's own included.
  int64_t PlayOwn(const Queues::JobList& jobs) {
    int64_t turns = 1;
    const Job* previous = nullptr;
    const auto make_room_for = [&](const Job& next) {
      if (previous != nullptr && !last_.Admits(next)) {
        const Clock::duration time = last_.pass_time() * previous->passes_left();
        const Clock::time_point end = places_.Occupy(time);
        if (previous->rows > 0) batch_free_ = std::max(batch_free_ + time, end);
        last_ = BatchPlan(Start());
        ++turns;
      }
    };
    last_ = BatchPlan(Start());
    for (const auto& other : jobs) {
      if (CutsInto(other->work) || job_.arrived >= other->deadline || other->due > job_.arrived)
        continue;
      make_room_for(*other);
      last_.Add(*other);
      previous = other.get();
    }
    make_room_for(job_);
    return turns;
  }

  // Models take turns, so another gets no more of them first than the job's own model does.
  void PlayOther(const Queues::JobList& jobs, int64_t turns) {
    Clock::duration batches = {};  // They run one at a time, so they take one place in all.
    for (auto next = jobs.begin(); next != jobs.end() && (*next)->due <= job_.arrived && turns > 0;
         --turns) {
      const bool batched = (*next)->rows > 0;
      BatchPlan batch(job_.arrived);
      for (; next != jobs.end() && batch.Admits(**next); ++next) batch.Add(**next);
      if (CutsInto(batch.work())) continue;
      if (batched) {
        batches += batch.pass_time();
      } else {
        places_.Occupy(batch.pass_time());
      }
    }
    places_.Occupy(batches);
  }

  const Job& job_;
  const int threads_;
  Places places_;
  Clock::time_point batch_free_;  // When the job's model can start another batch.
  BatchPlan last_{job_.arrived};  // The batch that the job would join.
};

}  // namespace

absl::Status CheckInTime(Job& job, const Queues& queues, int places) {
  const Clock::duration left = job.deadline - job.arrived;
  // Most deadlines are so far off that there is no need to look through the queues.
  if (WithMargin(queues.MostBacklog() + job.expected) <= left) return absl::OkStatus();
  const Forecast forecast(job, queues, places);
  const Clock::duration wait = forecast.wait();
  const Clock::duration run = forecast.run();
  // A call that can start at once takes nobody's turn, so it needs no margin.
  if ((wait.count() == 0 ? run : WithMargin(wait + run)) <= left) return absl::OkStatus();
  job.on_trial = WithMargin(wait) < left && job.timings->MayTry(job.work, job.arrived);
  return job.on_trial ? absl::OkStatus() : TooLate(job, wait, run);
}

}  // namespace lanewise
