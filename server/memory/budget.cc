#include "server/memory/budget.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace lanewise {

Lease& Lease::operator=(Lease&& other) noexcept {
  Set(0);
  budget_ = other.budget_;
  holders_ = std::move(other.holders_);
  size_ = std::exchange(other.size_, 0);
  return *this;
}

int64_t Lease::Reserve(int64_t more) const {
  const auto reserve = [more](const std::shared_ptr<Share>& share, int64_t holds_per_free) {
    return share == nullptr ? 0 : (*share + more) / holds_per_free;
  };
  return std::max(reserve(holders_.connection, Holders::kConnectionHoldsPerFree),
                  reserve(holders_.model, Holders::kModelHoldsPerFree));
}

absl::Status Lease::NoRoom(int64_t used, int64_t more, int64_t reserve) const {
  const bool would_fit = more <= budget_->limit_ - used;
  return absl::ResourceExhaustedError(
      absl::StrCat("the server has ", used, " ", budget_->unit_, " and no room for ", more, " more",
                   would_fit ? absl::StrCat(", since it keeps ", reserve, " for other calls") : "",
                   "; the limit is ", budget_->limit_, " (", budget_->flag_, ")"));
}

void Lease::Count(int64_t more) {
  size_ += more;
  if (holders_.connection != nullptr) *holders_.connection += more;
  if (holders_.model != nullptr) *holders_.model += more;
  // Two threads may race here, but the peak need not be exact.
  if (const int64_t used = budget_->used_; used > budget_->peak_) budget_->peak_ = used;
}

absl::Status Lease::Grow(int64_t more) {
  if (more == 0) return absl::OkStatus();
  const int64_t reserve = Reserve(std::min(more, budget_->limit_));
  int64_t used = budget_->used_;
  do {
    if (more > budget_->limit_ - used - reserve) return NoRoom(used, more, reserve);
  } while (!budget_->used_.compare_exchange_weak(used, used + more));
  Count(more);
  return absl::OkStatus();
}

void Lease::Set(int64_t size) {
  if (size == size_) return;
  budget_->used_ += size - size_;
  Count(size - size_);
}

absl::Status Lease::WaitFor(std::shared_ptr<Share> model) {
  // An op's output and scratch are seldom larger than this many times its request.
  constexpr int64_t kUsualGrowth = 4;
  holders_.model = std::move(model);
  const int64_t others = holders_.model->fetch_add(size_);
  const int64_t reserve = std::max(Reserve(0), std::min(others, kUsualGrowth * size_));
  const int64_t used = budget_->used_;
  return reserve <= budget_->limit_ - used ? absl::OkStatus()
                                           : NoRoom(used - size_, size_, reserve);
}

}  // namespace lanewise
