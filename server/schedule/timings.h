// How long one model's passes have lately taken, by their work. Deadlines are judged by it.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>

namespace lanewise {

using Clock = std::chrono::steady_clock;

// Not thread-safe. Where it knows too little, it guesses low: a call that is let in by mistake gets
// measured, but one that is refused by mistake teaches nothing.
class Timings {
 public:
  Clock::duration PassTime(int64_t work) const;
  // A high estimate of the same time. If nothing has been measured yet, it is a day.
  Clock::duration LongestPassTime(int64_t work) const;
  // How many passes a call takes.
  int64_t passes() const { return passes_; }

  void AddPass(int64_t work, Clock::duration took, Clock::time_point now);
  void set_passes(int64_t passes) { passes_ = passes; }

  // Whether to run a call that seems too slow for its deadline, since a figure that is too high
  // would otherwise never be corrected. That is allowed once a second, if no pass of this size has
  // been measured meanwhile.
  bool MayTry(int64_t work, Clock::time_point now);

 private:
  struct Figure {
    double work;
    double seconds;
    Clock::time_point measured;
  };

  std::map<int, Figure> by_size_;  // Four sizes to each doubling of the work.
  int64_t passes_ = 1;
  Clock::time_point last_try_;
  Clock::time_point last_pruned_;
};

}  // namespace lanewise
