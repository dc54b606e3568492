// Which waiting calls may share a pass, and how long that pass should take.
#pragma once

#include <algorithm>
#include <cstdint>

#include "server/schedule/submission.h"

namespace lanewise {

// A call with more than kMostRowsToJoin rows runs alone, and a batch stops growing at
// kMostBatchRows. By then each weight that is read is used many times, so more rows gain nothing.
inline constexpr int64_t kMostRowsToJoin = 32;
inline constexpr int64_t kMostBatchRows = 64;

// Adds a quarter to an expected time, since times vary and the reply has yet to travel.
inline Clock::duration WithMargin(Clock::duration time) { return time + time / 4; }

// A batch while it is being formed. The calls that are added must outlive it.
class BatchPlan {
 public:
  explicit BatchPlan(Clock::time_point start) : start_(start) {}

  bool empty() const { return first_ == nullptr; }
  bool full() const { return !empty() && (first_->rows == 0 || rows_ >= kMostBatchRows); }
  int64_t work() const { return work_; }
  Clock::duration pass_time() const { return pass_time_; }

  int64_t WorkWith(const Submission& submission) const {
    return empty() ? submission.work : work_ + submission.work - submission.model->SharedWork();
  }

  // Whether the call may join. One that has not begun stays out if it would make the batch too slow
  // for anyone's deadline.
  bool Admits(const Submission& submission) const {
    if (empty()) return true;
    if (full() || submission.rows == 0 || rows_ + submission.rows > kMostBatchRows ||
        !submission.model->CanShare(first_->call, submission.call)) {
      return false;
    }
    return submission.passes > 0 ||
           WithMargin(PassTimeWith(submission)) <= std::min(allowed_, AllowedBy(submission));
  }

  void Add(const Submission& submission) {
    pass_time_ = PassTimeWith(submission);
    work_ = WorkWith(submission);
    rows_ += submission.rows;
    allowed_ = std::min(allowed_, AllowedBy(submission));
    if (empty()) first_ = &submission;
  }

 private:
  Clock::duration AllowedBy(const Submission& submission) const {
    return (submission.deadline - start_) / submission.passes_left();
  }
  // Sharing a pass is never slower than taking turns.
  Clock::duration PassTimeWith(const Submission& submission) const {
    return std::min(submission.timings->PassTime(WorkWith(submission)),
                    pass_time_ + submission.timings->PassTime(submission.work));
  }

  Clock::time_point start_;
  const Submission* first_ = nullptr;
  int64_t rows_ = 0;
  int64_t work_ = 0;
  Clock::duration pass_time_ = {};
  // The time that the tightest deadline allows for each pass.
  Clock::duration allowed_ = Clock::duration::max();
};

}  // namespace lanewise
