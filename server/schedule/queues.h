// The calls that wait, which of them run next, and whether a new one would be answered in time.
#pragma once

#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/schedule/submission.h"

namespace lanewise {

// The error for a call that would wait and run for longer than its deadline allows.
absl::Status TooLate(const Submission& submission, Clock::duration wait, Clock::duration run);

// Not thread-safe. Models take turns, so one's backlog does not hold up another. Each model has one
// batch at a time, and the calls that arrive meanwhile make the next. A queue is in the order in
// which its calls are due, and one that is not due yet runs only if no other can.
class Queues {
 public:
  // Where calls run: in a place of their own, which is one of the --threads, or between the slices
  // of a longer call. Models take turns in each lane separately. Otherwise a model's small calls
  // between slices would use up the turns that its large calls need.
  enum Lane : uint8_t { kOwnPlace, kBetweenSlices };

  using SubmissionList = std::list<std::unique_ptr<Submission>>;
  // Which calls are short or urgent enough to run now. By default, all are.
  struct Room {
    bool Admits(const Submission& submission, int64_t batch_work) const {
      return batch_work <= most_work || submission.longest_pass < spare ||
             (for_listeners && submission.plays());
    }

    // The most work that a batch may have.
    int64_t most_work = std::numeric_limits<int64_t>::max();
    // A call may exceed most_work if its pass takes less than `spare` or, with `for_listeners`, if
    // it plays().
    Clock::duration spare = {};
    bool for_listeners = false;
  };

  // A pass that has a place of its own.
  struct Running {
    const Submission* first;
    const Model* model;
    bool batch;
    int64_t work;
    Clock::time_point ends;  // When the pass is expected to end.
  };

  int64_t length() const { return length_; }
  // Null if the model has no queue.
  const SubmissionList* WaitingFor(const Model* model) const;
  void ForEach(absl::FunctionRef<void(const SubmissionList&)> visit) const;
  const std::vector<Running>& running() const { return running_; }
  // A quick upper bound on the expected time of everything that is running or waiting.
  Clock::duration MostBacklog() const { return backlog_; }

  void Add(std::unique_ptr<Submission> submission);

  // Removes and returns the next batch, which is empty if nothing can run now. Calls that nobody
  // wants any more, or that can no longer finish in time, get an error as their result and move to
  // `dropped`.
  Submissions Take(Lane lane, const Room& room, Submissions& dropped);
  // Ends the pass of a batch from Take. Calls that have no result yet move from `taken` to the
  // front of their queue.
  void Release(Lane lane, Submissions& taken);

 private:
  struct Queue {
    SubmissionList submissions;
    // By lane.
    std::list<const Model*>::iterator turn[2];
    bool batch_running[2] = {};
  };

  Queue& QueueOf(const Model* model);
  Submissions TakeDueBy(Clock::time_point time, Lane lane, const Room& room, Submissions& dropped);
  Submissions TakeFrom(Queue& queue, Clock::time_point due_by, Lane lane, const Room& room,
                       Submissions& dropped);
  void ForgetIfIdle(const Model* model);

  std::unordered_map<const Model*, Queue> queues_;  // Only those with calls or a running batch.
  std::list<const Model*> turns_[2];
  std::vector<Running> running_;
  int64_t length_ = 0;
  Clock::duration backlog_ = {};
};

// Forecasts when a call that is not queued yet would be answered, from the measured cost of what
// runs and waits. Fails with RESOURCE_EXHAUSTED if that is after its deadline, unless it lets the
// call in `on_trial`. `places` is how many batches can run at once.
absl::Status CheckInTime(Submission& submission, const Queues& queues, int places);

}  // namespace lanewise
