// The one path that every call takes, whichever protocol brought it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "server/memory/budget.h"
#include "server/schedule/queues.h"
#include "server/schedule/submission.h"

namespace lanewise {

struct SchedulerOptions {
  int64_t max_queue = 256;  // Calls that wait for one model.
  int64_t memory_bytes = int64_t{4} << 30;
};

// Thread-safe. It has no threads and no timers. There is one place for each of the pool's threads;
// a thread that submits a call while one is free takes it, and runs calls until none can run. So an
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

  // Queues the call, after checking its names and any fingerprint. It is refused at once if its
  // queue is full, or if it cannot be expected to meet its deadline.
  void Submit(Submission submission);

  // The budget for all that calls hold: requests, scratch and replies.
  Budget& memory() { return memory_; }
  int64_t waiting() const;

 private:
  class Pass;
  using Lock = std::unique_lock<std::mutex>;

  absl::Status Enqueue(std::unique_ptr<Submission>& submission);
  void Resume(std::unique_ptr<Submission> submission);
  void Deliver(Submissions& submissions);
  // These two need the lock to be held.
  absl::Status CheckRoomInQueue(const Submission& submission) const;
  Timings& TimingsOf(const std::shared_ptr<const Model>& model);
  // Runs one pass of the next batch, and delivers the replies that are ready. `depth` counts the
  // longer calls that this thread has paused; at 0, it needs a free place. Returns false if there
  // was nothing to do.
  bool RunNext(const Queues::Room& room, int depth);
  // Takes each call one pass on, or sets its result to an error.
  void Run(SubmissionSpan submissions, int depth);

  const Engine engine_;
  const SchedulerOptions options_;
  Budget memory_;
  mutable std::mutex mutex_;
  Queues queues_;
  std::map<std::weak_ptr<const Model>, Timings, std::owner_less<>> timings_;
  int free_places_;
};

}  // namespace lanewise
