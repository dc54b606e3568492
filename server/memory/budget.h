// Budgets bound what the server holds: bytes, calls or streams. Whatever holds some of a budget
// holds a Lease on it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace lanewise {

// A limited supply of one thing. Thread-safe, and must outlive its leases.
class Budget {
 public:
  // `unit` and `flag` appear in the error for a refused lease, such as "bytes of weights" and
  // "--model-memory".
  Budget(int64_t limit, const char* unit, const char* flag)
      : limit_(limit), unit_(unit), flag_(flag) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  // The most that has been used at once since this was last called.
  int64_t TakePeak() { return peak_.exchange(used_); }

 private:
  friend class Lease;

  const int64_t limit_;
  const char* const unit_;
  const char* const flag_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

// How much of one budget a connection or a model holds.
using Share = std::atomic<int64_t>;

// The connection and the model that a lease counts against. Either may be null.
//
// A holder must leave one unit of the budget free for every so many that it holds, so it can never
// take the whole budget. A connection may hold more than a model, so that its calls to one model
// leave room for its calls to another.
struct Holders {
  static constexpr int64_t kConnectionHoldsPerFree = 15;
  static constexpr int64_t kModelHoldsPerFree = 7;

  std::shared_ptr<Share> connection = nullptr;
  std::shared_ptr<Share> model = nullptr;
};

// A part of a budget, given back when the lease dies. It starts empty.
class Lease {
 public:
  Lease() = default;
  explicit Lease(Budget& budget, Holders holders = {})
      : budget_(&budget), holders_(std::move(holders)) {}
  Lease(Lease&& other) noexcept { *this = std::move(other); }
  Lease& operator=(Lease&& other) noexcept;
  ~Lease() { Set(0); }

  int64_t size() const { return size_; }

  // Takes `more` from the budget, or fails with RESOURCE_EXHAUSTED if that much is not free.
  absl::Status Grow(int64_t more);
  // Sets the size without a check, so the budget may go over its limit. This records memory that
  // has already been allocated.
  void Set(int64_t size);

  // Starts to count a request's lease against its model, which is known only once the request is
  // parsed. Requests in the queue must leave room for the outputs of the model's running calls, so
  // a large one is refused sooner than Grow would refuse it.
  absl::Status WaitFor(std::shared_ptr<Share> model);

 private:
  // What must stay free once this lease has grown by `more`.
  int64_t Reserve(int64_t more) const;
  absl::Status NoRoom(int64_t used, int64_t more, int64_t reserve) const;
  void Count(int64_t more);

  Budget* budget_ = nullptr;
  Holders holders_;
  int64_t size_ = 0;
};

// Runs `handler`, and turns std::bad_alloc into a status. Running out of memory then fails one call
// or one load, and not the server.
inline absl::Status CatchingOutOfMemory(absl::FunctionRef<absl::Status()> handler) {
  try {
    return handler();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  }
}

}  // namespace lanewise
