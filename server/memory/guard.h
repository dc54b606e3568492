// Keeps the process inside its memory limit, and gives back the memory that it does not use.
//
// Budgets bound the weights, and each call from the moment that its whole request has arrived. They
// cannot bound requests that are still arriving, because gRPC neither says how long one is nor
// keeps to its own quota. So the guard watches the memory that the process really has. When too
// much of it is in no budget, the guard has some of the arriving requests cancelled.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <thread>

#include "server/memory/budget.h"

namespace lanewise {

class MemoryGuard {
 public:
  // `shed` cancels arriving requests that hold about `bytes`, and returns whether it found any. The
  // budgets must outlive the guard.
  MemoryGuard(int64_t ceiling, const Budget& models, Budget& calls,
              std::function<bool(int64_t bytes)> shed);

 private:
  void Watch(const std::stop_token& stop);
  // Frees memory and sheds requests if the process has too much. Returns how many more bytes it may
  // take.
  int64_t Enforce();
  // The part of the resident memory that is in neither budget.
  int64_t Unaccounted(int64_t resident) const;
  int64_t Room(int64_t resident) const;

  const int64_t ceiling_;
  const Budget& models_;
  Budget& calls_;
  const std::function<bool(int64_t)> shed_;
  const int64_t program_;  // The unaccounted memory at start-up.
  int64_t baseline_;       // The unaccounted memory that is known not to be arriving requests.
  std::jthread thread_;    // Last, so that it stops before the other members are destroyed.
};

}  // namespace lanewise
