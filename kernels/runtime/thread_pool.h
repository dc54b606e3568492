// The one way that kernels use several cores.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lanewise {

// Thread-safe. Any number of callers may run loops at once, and loops may nest. A caller works on
// its own loop, so it never waits for a free worker. Workers spin briefly, then sleep.
class ThreadPool {
 public:
  // `threads` counts the caller: a pool of one starts no thread.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(0) to body(count - 1), once each and in IEEE mode, and returns when all have ended.
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body);

  // Cuts [0, count) into ranges of at least `grain` that start at multiples of it, a few for each
  // thread, and calls body(begin, end) on each.
  void ParallelForRanges(int64_t count, int64_t grain,
                         absl::FunctionRef<void(int64_t, int64_t)> body);

  // The same for a body that can fail. Returns the failure of the lowest range that had one.
  absl::Status TryForRanges(int64_t count, int64_t grain,
                            absl::FunctionRef<absl::Status(int64_t, int64_t)> body);

 private:
  struct Loop;
  using Lock = std::unique_lock<std::mutex>;

  void Work();
  // The oldest loop with unclaimed tasks; if `within` is given, only one nested inside it.
  Loop* FindWork(const Loop* within) const;
  void Help(Loop& loop, Lock& lock);
  void AwaitChange(std::condition_variable& sleepers, Lock& lock);
  void WakeFor(const Loop& loop);

  std::mutex mutex_;
  std::vector<Loop*> open_;  // Oldest first.
  bool stopping_ = false;
  // Advanced under mutex_ when a loop opens or loses its last helper; spinners watch it unlocked.
  std::atomic<uint64_t> changes_ = 0;
  std::condition_variable idle_workers_;
  std::condition_variable waiting_callers_;
  std::vector<std::thread> workers_;
};

}  // namespace lanewise
