#include <algorithm>
#include <queue>
#include <vector>

#include "kernels/runtime/slices.h"
#include "server/schedule/batch_plan.h"
#include "server/schedule/queues.h"

namespace lanewise {
namespace {

// The times at which the places fall free.
class Places {
 public:
  Places(int count, Clock::time_point now) : free_at_({}, std::vector(count, now)) {}

  Clock::time_point first_free() const { return free_at_.top(); }

  // Takes the first free place for `time`, and returns when it is free again.
  Clock::time_point Occupy(Clock::duration time) {
    const Clock::time_point end = first_free() + time;
    free_at_.pop();
    free_at_.push(end);
    return end;
  }

 private:
  std::priority_queue<Clock::time_point, std::vector<Clock::time_point>, std::greater<>> free_at_;
};

// Plays the queues forward, as far as the turn of one call that has just arrived.
class Forecast {
 public:
  Forecast(const Submission& submission, const Queues& queues, int places)
      : submission_(submission),
        threads_(places),
        places_(places, submission.arrived),
        batch_free_(submission.arrived) {
    for (const Queues::Running& running : queues.running()) {
      if (CutsInto(running.work)) continue;
      const Clock::time_point end =
          places_.Occupy(std::max(running.ends, submission.arrived) - submission.arrived);
      if (running.model == submission.model.get() && running.batch) batch_free_ = end;
    }
    const Queues::SubmissionList* own = queues.WaitingFor(submission.model.get());
    const int64_t turns = own == nullptr ? 1 : PlayOwn(*own);
    queues.ForEach([&](const Queues::SubmissionList& submissions) {
      if (&submissions != own) PlayOther(submissions, turns);
    });
  }

  Clock::duration wait() const { return Start() - submission_.arrived; }
  Clock::duration run() const {
    BatchPlan batch = last_;
    batch.Add(submission_);
    return batch.pass_time() * submission_.passes_left();
  }

 private:
  // Whether the call would run between the slices of that much work, and so need not wait for it.
  bool CutsInto(int64_t work) const {
    return submission_.work <= work / 4 && work > kSliceMultiplyAdds * threads_;
  }

  Clock::time_point Start() const {
    return std::max(places_.first_free(), submission_.rows > 0 ? batch_free_ : submission_.arrived);
  }

  // Plays the queue of the call's own model forward. Returns how many turns the model takes, the
  // call's own included.
  int64_t PlayOwn(const Queues::SubmissionList& submissions) {
    int64_t turns = 1;
    const Submission* previous = nullptr;
    const auto make_room_for = [&](const Submission& next) {
      if (previous != nullptr && !last_.Admits(next)) {
        const Clock::duration time = last_.pass_time() * previous->passes_left();
        const Clock::time_point end = places_.Occupy(time);
        if (previous->rows > 0) batch_free_ = std::max(batch_free_ + time, end);
        last_ = BatchPlan(Start());
        ++turns;
      }
    };
    last_ = BatchPlan(Start());
    for (const auto& other : submissions) {
      if (CutsInto(other->work) || submission_.arrived >= other->deadline ||
          other->due > submission_.arrived)
        continue;
      make_room_for(*other);
      last_.Add(*other);
      previous = other.get();
    }
    make_room_for(submission_);
    return turns;
  }

  // Plays another model's queue forward. Models take turns, so it gets at most as many before the
  // call as the call's own model does.
  void PlayOther(const Queues::SubmissionList& submissions, int64_t turns) {
    // A model's batches run one at a time, so together they take one place.
    Clock::duration batches = {};
    for (auto next = submissions.begin();
         next != submissions.end() && (*next)->due <= submission_.arrived && turns > 0; --turns) {
      const bool batched = (*next)->rows > 0;
      BatchPlan batch(submission_.arrived);
      for (; next != submissions.end() && batch.Admits(**next); ++next) batch.Add(**next);
      if (CutsInto(batch.work())) continue;
      if (batched) {
        batches += batch.pass_time();
      } else {
        places_.Occupy(batch.pass_time());
      }
    }
    places_.Occupy(batches);
  }

  const Submission& submission_;
  const int threads_;
  Places places_;
  Clock::time_point batch_free_;         // When the call's model can start another batch.
  BatchPlan last_{submission_.arrived};  // The batch that the call would join.
};

}  // namespace

absl::Status CheckInTime(Submission& submission, const Queues& queues, int places) {
  const Clock::duration left = submission.deadline - submission.arrived;
  // Most deadlines are so far off that there is no need to look through the queues.
  if (WithMargin(queues.MostBacklog() + submission.expected) <= left) return absl::OkStatus();
  const Forecast forecast(submission, queues, places);
  const Clock::duration wait = forecast.wait();
  const Clock::duration run = forecast.run();
  // A call that can start at once takes nobody's turn, so it needs no margin.
  if ((wait.count() == 0 ? run : WithMargin(wait + run)) <= left) return absl::OkStatus();
  submission.on_trial =
      WithMargin(wait) < left && submission.timings->MayTry(submission.work, submission.arrived);
  return submission.on_trial ? absl::OkStatus() : TooLate(submission, wait, run);
}

}  // namespace lanewise
