// A bounded supply of something: bytes, calls or streams.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace lanewise {

// Thread-safe. It outlives its leases.
class Budget {
 public:
  // A refusal names both: "bytes of weights", "--model-memory".
  Budget(int64_t limit, const char* unit, const char* flag)
      : limit_(limit), unit_(unit), flag_(flag) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  friend class Lease;

  const int64_t limit_;
  const char* const unit_;
  const char* const flag_;
  std::atomic<int64_t> used_ = 0;
};

// A part of a budget, given back when the lease dies. It starts empty.
class Lease {
 public:
  Lease() = default;
  explicit Lease(Budget& budget) : budget_(&budget) {}
  Lease(Lease&& other) noexcept : budget_(other.budget_), size_(std::exchange(other.size_, 0)) {}
  Lease& operator=(Lease&& other) noexcept {
    Set(0);
    budget_ = other.budget_;
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~Lease() { Set(0); }

  int64_t size() const { return size_; }

  // RESOURCE_EXHAUSTED if that much is not free.
  absl::Status Grow(int64_t more) {
    int64_t used = budget_->used_;
    do {
      if (more > std::max<int64_t>(budget_->limit_ - used, 0)) {
        return absl::ResourceExhaustedError(
            absl::StrCat("the server has ", used, " ", budget_->unit_, " and no room for ", more,
                         " more; the limit is ", budget_->limit_, " (", budget_->flag_, ")"));
      }
    } while (!budget_->used_.compare_exchange_weak(used, used + more));
    size_ += more;
    return absl::OkStatus();
  }

  // For what is already taken, so it may pass the limit.
  void Set(int64_t size) {
    if (size != size_) budget_->used_ += size - size_;
    size_ = size;
  }

 private:
  Budget* budget_ = nullptr;
  int64_t size_ = 0;
};

}  // namespace lanewise
