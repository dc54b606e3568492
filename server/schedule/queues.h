// The calls that wait, and which of them run next.
#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/schedule/job.h"

namespace lanewise {

// The refusal of a job that would wait and run for longer than its deadline allows.
absl::Status TooLate(const Job& job, Clock::duration wait, Clock::duration run);

// Not thread-safe. Models take turns, so one's backlog does not hold up another. Each model has one
// batch at a time, and the calls that arrive meanwhile make the next. A queue is in the order in
// which its jobs are due, and one that is not due yet runs only if no other can.
class Queues {
 public:
  // Where jobs run. Each has turns of its own, or a model's small calls between slices would use up
  // the turns that its large calls need.
  enum Lane : uint8_t { kOwnPlace, kBetweenSlices };

  using JobList = std::list<std::unique_ptr<Job>>;
  // What may run now.
  struct Room {
    bool Admits(const Job& job, int64_t batch_work) const {
      return batch_work <= most_work || job.longest_pass < spare || (for_listeners && job.plays());
    }

    int64_t most_work = std::numeric_limits<int64_t>::max();  // For a batch.
    // Whatever their work: jobs whose pass takes less than this, and those that play.
    Clock::duration spare = {};
    bool for_listeners = false;
  };

  // A pass that has a place of its own.
  struct Running {
    const Job* first;
    const Model* model;
    bool batch;
    int64_t work;
    Clock::time_point ends;  // As expected.
  };

  int64_t length() const { return length_; }
  // Null if the model has no queue.
  const JobList* WaitingFor(const Model* model) const;
  void ForEach(absl::FunctionRef<void(const JobList&)> visit) const;
  const std::vector<Running>& running() const { return running_; }
  // A quick upper bound on the time that all which runs and waits is expected to take.
  Clock::duration MostBacklog() const { return backlog_; }

  void Add(std::unique_ptr<Job> job);

  // The next jobs to run together; none if none can run now. Those
  // that nobody wants any more, or that can no longer finish in time, get their result and go to
  // `dropped`.
  Jobs Take(Lane lane, const Room& room, Jobs& dropped);
  // `taken` have run. Those that have no result yet leave it, and go to the front of their queue.
  void Release(Lane lane, Jobs& taken);

 private:
  struct Queue {
    JobList jobs;
    // By lane.
    std::list<const Model*>::iterator turn[2];
    bool batch_running[2] = {};
  };

  Queue& QueueOf(const Model* model);
  Jobs TakeDueBy(Clock::time_point time, Lane lane, const Room& room, Jobs& dropped);
  Jobs TakeFrom(Queue& queue, Clock::time_point due_by, Lane lane, const Room& room, Jobs& dropped);
  void ForgetIfIdle(const Model* model);

  std::unordered_map<const Model*, Queue> queues_;  // Only those with jobs or a running batch.
  std::list<const Model*> turns_[2];
  std::vector<Running> running_;
  int64_t length_ = 0;
  Clock::duration backlog_ = {};
};

}  // namespace lanewise
