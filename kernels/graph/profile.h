// Measures how the time of a graph's calls is divided among its operators.
#pragma once

#include <chrono>
#include <unordered_map>
#include <utility>

#include "absl/strings/string_view.h"

namespace lanewise::graph {

// While a Profile exists, it times the work that its own thread does. A pool's other threads do the
// same kinds of work meanwhile, so the times add up to those of the calls.
class Profile {
  using Clock = std::chrono::steady_clock;

 public:
  Profile() : outer_(std::exchange(current, this)) {}
  ~Profile() { current = outer_; }
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;

  // Charges its own lifetime to one operator, less that of any timers inside it. Two operators may
  // have equal labels, so an operator is identified by the address of its label.
  class Timer {
   public:
    explicit Timer(absl::string_view label) {
      if (profile_ != nullptr) outer_ = profile_->SwitchTo(label.data());
    }
    ~Timer() {
      if (profile_ != nullptr) profile_->SwitchTo(outer_);
    }
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;

   private:
    Profile* profile_ = current;
    const char* outer_ = nullptr;
  };

  // The label for the time that a region spends outside its nodes: on planning, and on moving rows.
  static constexpr absl::string_view kBetweenNodes = "between nodes";

  double SecondsOf(absl::string_view label) const {
    const auto found = spent_.find(label.data());
    return found == spent_.end() ? 0 : std::chrono::duration<double>(found->second).count();
  }

 private:
  // Starts timing `next`, and returns the operator that was being timed.
  const char* SwitchTo(const char* next) {
    const Clock::time_point now = Clock::now();
    spent_[running_] += now - std::exchange(since_, now);
    return std::exchange(running_, next);
  }

  static inline thread_local Profile* current = nullptr;

  Profile* outer_;
  const char* running_ = nullptr;
  Clock::time_point since_ = Clock::now();
  std::unordered_map<const char*, Clock::duration> spent_;
};

}  // namespace lanewise::graph
