// Which waiting calls may share a pass, and how long that pass should take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "server/schedule/job.h"

namespace lanewise {

// Past these, a weight that has been read is already used many times, and a batch gains nothing.
inline constexpr int64_t kMostRowsToJoin = 32;
inline constexpr int64_t kMostBatchRows = 64;

// What is allowed for an expected time, since times vary and a reply has yet to travel.
inline Clock::duration WithMargin(Clock::duration time) { return time + time / 4; }

// The jobs must outlive it.
class BatchPlan {
 public:
  explicit BatchPlan(Clock::time_point start) : start_(start) {}

  bool empty() const { return first_ == nullptr; }
  bool full() const { return !empty() && (first_->rows == 0 || rows_ >= kMostBatchRows); }
  int64_t work() const { return work_; }
  Clock::duration pass_time() const { return pass_time_; }

  int64_t WorkWith(const Job& job) const {
    return empty() ? job.work : work_ + job.work - job.model->SharedWork();
  }

  // A call that has not begun stays out if it would make the batch too slow for anyone's deadline.
  bool Admits(const Job& job) const {
    if (empty()) return true;
    if (full() || job.rows == 0 || rows_ + job.rows > kMostBatchRows ||
        !job.model->CanShare(first_->call, job.call)) {
      return false;
    }
    return job.passes > 0 || WithMargin(PassTimeWith(job)) <= std::min(allowed_, AllowedBy(job));
  }

  void Add(const Job& job) {
    pass_time_ = PassTimeWith(job);
    work_ = WorkWith(job);
    rows_ += job.rows;
    allowed_ = std::min(allowed_, AllowedBy(job));
    if (empty()) first_ = &job;
  }

 private:
  Clock::duration AllowedBy(const Job& job) const {
    return (job.deadline - start_) / job.passes_left();
  }
  // Sharing a pass is never slower than taking turns.
  Clock::duration PassTimeWith(const Job& job) const {
    return std::min(job.timings->PassTime(WorkWith(job)),
                    pass_time_ + job.timings->PassTime(job.work));
  }

  Clock::time_point start_;
  const Job* first_ = nullptr;
  int64_t rows_ = 0;
  int64_t work_ = 0;
  Clock::duration pass_time_ = {};
  Clock::duration allowed_ = Clock::duration::max();  // For each pass, by the tightest deadline.
};

}  // namespace lanewise
