#include "kernels/runtime/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "kernels/runtime/float_mode.h"
#include "kernels/runtime/spin.h"

namespace lanewise {
namespace {

// How long an idle thread spins before it sleeps: about what a sleep and a wake-up cost. It bridges
// the gaps between the loops of one call, and wastes 0.1% of a core on a call every 80 ms.
constexpr std::chrono::microseconds kSpinTime(80);

// More ranges than threads even out a late start or a slow core.
constexpr int64_t kRangesPerThread = 4;

}  // namespace

struct ThreadPool::Loop {
  // The loop whose task this thread is running.
  static inline thread_local const Loop* current = nullptr;

  const absl::FunctionRef<void(int64_t)> body;
  const int64_t count;
  const Loop* const parent = current;
  std::atomic<int64_t> claimed = 0;
  std::atomic<int64_t> back = count;
  int helpers = 0;  // Threads in Drain besides the caller. Guarded by the pool's mutex.

  int64_t unclaimed() const { return count - claimed.load(std::memory_order_relaxed); }

  bool IsInside(const Loop* ancestor) const {
    return parent != nullptr && (parent == ancestor || parent->IsInside(ancestor));
  }

  // Runs tasks until none is left. The caller takes them from the front and its helpers from the
  // back. So a thread's tasks are neighbours, and in the next loop over the same data it finds that
  // data in its own cache.
  void Drain(bool caller) {
    const Loop* outer = current;
    current = this;
    for (int64_t front = 0; claimed.fetch_add(1, std::memory_order_relaxed) < count;) {
      body(caller ? front++ : back.fetch_sub(1, std::memory_order_relaxed) - 1);
    }
    current = outer;
  }
};

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { Work(); });
}

ThreadPool::~ThreadPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    ++changes_;
  }
  idle_workers_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) {
  const ScopedIeeeMode mode;
  if (count <= 1 || workers_.empty()) {
    for (int64_t task = 0; task < count; ++task) body(task);
    return;
  }
  Loop loop{body, count};
  Lock lock = LockSoon(mutex_);
  open_.push_back(&loop);
  ++changes_;
  lock.unlock();
  WakeFor(loop);
  if (loop.parent != nullptr) waiting_callers_.notify_all();
  loop.Drain(/*caller=*/true);

  LockSoon(lock);
  std::erase(open_, &loop);
  while (loop.helpers > 0) {
    // While it waits, the caller helps only with loops nested in its own. Another caller's tasks
    // could delay its return.
    if (Loop* nested = FindWork(&loop)) {
      Help(*nested, lock);
    } else {
      AwaitChange(waiting_callers_, lock);
    }
  }
}

void ThreadPool::ParallelForRanges(int64_t count, int64_t grain,
                                   absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t grains = std::max<int64_t>(count / grain, 1);
  const int64_t ranges = workers_.empty() ? 1 : std::min(grains, kRangesPerThread * threads());
  ParallelFor(ranges, [&](int64_t range) {
    const int64_t end = range + 1 == ranges ? count : grains * (range + 1) / ranges * grain;
    body(grains * range / ranges * grain, end);
  });
}

absl::Status ThreadPool::TryForRanges(int64_t count, int64_t grain,
                                      absl::FunctionRef<absl::Status(int64_t, int64_t)> body) {
  std::mutex mutex;
  absl::Status failure;
  int64_t failed_at = count;
  ParallelForRanges(count, grain, [&](int64_t begin, int64_t end) {
    const absl::Status status = body(begin, end);
    if (status.ok()) return;
    const Lock lock(mutex);
    if (begin > failed_at) return;
    failure = status;
    failed_at = begin;
  });
  return failure;
}

void ThreadPool::Work() {
  const ScopedIeeeMode mode;
  Lock lock(mutex_);
  while (!stopping_) {
    if (Loop* loop = FindWork(nullptr)) {
      Help(*loop, lock);
    } else {
      AwaitChange(idle_workers_, lock);
    }
  }
}

ThreadPool::Loop* ThreadPool::FindWork(const Loop* within) const {
  for (Loop* loop : open_) {
    if (loop->unclaimed() > 0 && (within == nullptr || loop->IsInside(within))) return loop;
  }
  return nullptr;
}

void ThreadPool::Help(Loop& loop, Lock& lock) {
  ++loop.helpers;
  lock.unlock();
  WakeFor(loop);
  loop.Drain(/*caller=*/false);
  LockSoon(lock);
  if (--loop.helpers == 0) {
    ++changes_;
    waiting_callers_.notify_all();
  }
}

void ThreadPool::AwaitChange(std::condition_variable& sleepers, Lock& lock) {
  const uint64_t seen = changes_;
  lock.unlock();
  const auto give_up = std::chrono::steady_clock::now() + kSpinTime;
  bool owned = false;
  // Blocking on the mutex would put this thread to sleep just as work arrives.
  while (!owned && std::chrono::steady_clock::now() < give_up) {
    Pause();
    owned = changes_.load(std::memory_order_relaxed) != seen && lock.try_lock();
  }
  if (!owned) lock.lock();
  if (changes_ == seen) sleepers.wait(lock);
}

// Each thread that joins a loop wakes two more, so no one thread pays for waking a large pool.
void ThreadPool::WakeFor(const Loop& loop) {
  const int64_t spare = std::min<int64_t>(loop.unclaimed() - 1, 2);
  for (int64_t i = 0; i < spare; ++i) idle_workers_.notify_one();
}

}  // namespace lanewise
