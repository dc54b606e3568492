// A bounded supply of something: bytes, calls or streams.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/status.h"

namespace lanewise {

// Thread-safe. It outlives its leases.
class Budget {
 public:
  // A refusal names both: "bytes of weights", "--model-memory".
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

// Whom a lease counts against. Either may be null. Each must leave free a part of what it holds, so
// neither can take a whole budget, and others always find some room. A connection may hold more
// than a model, so that its calls to one model leave room for its calls to another.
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

  // RESOURCE_EXHAUSTED if that much is not free.
  absl::Status Grow(int64_t more);
  // For what is already taken, so it may pass the limit.
  void Set(int64_t size);

  // Counts a parsed request against its model, which is known only now. Requests that wait must not
  // leave the model's running calls without room for their outputs, so a large one is refused
  // sooner than Grow would refuse it.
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

}  // namespace lanewise
