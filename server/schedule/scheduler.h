// The one path that every call takes, whichever protocol brought it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "server/models/budget.h"
#include "server/schedule/job.h"
#include "server/schedule/queues.h"

namespace lanewise {

struct SchedulerOptions {
  int64_t max_queue = 256;  // Calls that wait for one model.
  int64_t memory_bytes = int64_t{4} << 30;
};

// Thread-safe. It has no threads and no timers. There is one place for each of the pool's threads;
// a thread that submits a job while one is free takes it, and runs jobs until none can run. So an
// idle server starts a call at once, on the thread that received it.
//
// Between the slices of a long call, its thread runs waiting calls of up to a quarter of its size.
// So no call waits behind a much larger one, and the nesting is shallow.
//
// A batch is formed anew for each pass, so calls join and leave between passes.
//
// A call in parts leaves after each one, and comes back when that has been sent. Its next part is
// due shortly before its listener would run out of audio.
class Scheduler {
 public:
  Scheduler(const Engine& engine, const SchedulerOptions& options);

  // Checks the call's names and pinned fingerprint. It is refused at once if its queue is full, or
  // if it cannot be expected to meet its deadline.
  void Submit(Job job);

  // For everything that calls hold: requests, scratch and replies.
  Budget& memory() { return memory_; }
  int64_t waiting() const;

 private:
  class Execution;
  using Lock = std::unique_lock<std::mutex>;

  absl::Status Enqueue(std::unique_ptr<Job>& job);
  void Resume(std::unique_ptr<Job> job);
  void Deliver(Jobs& jobs);
  // These two hold the lock.
  absl::Status CheckRoomInQueue(const Job& job) const;
  Timings& TimingsOf(const std::shared_ptr<const Model>& model);
  // Runs one batch, if any can run, and finishes its jobs. At depth 0 it needs a free place. False
  // if there is no point in trying again.
  bool RunNext(const Queues::Room& room, int depth);
  // Sets each job's result, or takes it one pass on.
  void Run(JobSpan jobs, int depth);

  const Engine engine_;
  const SchedulerOptions options_;
  Budget memory_;
  mutable std::mutex mutex_;
  Queues queues_;
  std::map<std::weak_ptr<const Model>, Timings, std::owner_less<>> timings_;
  int free_places_;
};

}  // namespace lanewise
