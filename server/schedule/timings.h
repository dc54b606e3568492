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
  // The same for one who must not guess low. Without any measurement, it is for ever.
  Clock::duration LongestPassTime(int64_t work) const;
  // That a call takes.
  int64_t passes() const { return passes_; }

  void AddPass(int64_t work, Clock::duration took, Clock::time_point now);
  void set_passes(int64_t passes) { passes_ = passes; }

  // True once a second, if no pass of that size has been measured meanwhile. A call that seems too
  // slow for its deadline should then run all the same, or a high figure would never be corrected.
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
