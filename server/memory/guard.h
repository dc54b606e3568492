// Keeps the process inside its memory limit, and gives back the memory that it does not use.
//
// Budgets bound the weights, and each call from the moment that its request has arrived. They
// cannot bound requests that are still arriving: gRPC neither says how long one is, nor holds to
// its own quota. So this watches the memory that the process really has, and has arrivals cut off
// when there is too much that no budget accounts for.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>

#include "server/models/budget.h"

namespace lanewise {

class MemoryGuard {
 public:
  // `shed` cuts off requests that hold about that many bytes, and says whether it found any. The
  // budgets outlive the guard.
  MemoryGuard(int64_t ceiling, const Budget& models, Budget& calls,
              std::function<bool(int64_t bytes)> shed);
  ~MemoryGuard();

 private:
  void Watch();
  // Gives how many bytes the process may still take.
  int64_t Enforce();
  int64_t Unaccounted(int64_t resident) const;
  int64_t Room(int64_t resident) const;

  const int64_t ceiling_;
  const Budget& models_;
  Budget& calls_;
  const std::function<bool(int64_t)> shed_;
  const int64_t program_;  // What no budget accounted for at the start.
  int64_t baseline_;       // That, and whatever else has turned out not to be requests.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace lanewise
