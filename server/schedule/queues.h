// The calls that wait, and which of them run next.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>

#include "server/schedule/job.h"

namespace lanewise {

// Not thread-safe. Models take turns, so one's backlog does not hold up another. Each model has one
// batch at a time, and the calls that arrive meanwhile make the next.
class Queues {
 public:
  // Of jobs that wait for `model`, and for any.
  int64_t Length(const Model* model) const;
  int64_t length() const { return length_; }

  void Add(std::unique_ptr<Job> job);

  // The next jobs to run together, of at most `most_work` in all; none if none can run now. Those
  // that nobody wants any more get their result, and go to `dropped`.
  Jobs Take(int64_t most_work, Jobs& dropped);
  // `taken` have run.
  void Release(const Jobs& taken);

 private:
  struct Queue {
    const Model* model;
    std::list<std::unique_ptr<Job>> jobs = {};
    bool batch_running = false;
  };
  using Turns = std::list<Queue>;

  Jobs TakeFrom(Queue& queue, int64_t most_work, Jobs& dropped);
  void EndTurn(Turns::iterator queue);

  Turns turns_;  // Only those with jobs or a running batch.
  std::unordered_map<const Model*, Turns::iterator> by_model_;
  int64_t length_ = 0;
};

}  // namespace lanewise
