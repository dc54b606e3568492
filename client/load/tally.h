// The measurements of one load, in memory that does not grow with its length.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/calls.h"
#include "client/load/histogram.h"

namespace lanewise {

using LoadClock = std::chrono::steady_clock;

inline double Seconds(LoadClock::duration time) {
  return std::chrono::duration<double>(time).count();
}

inline LoadClock::duration Duration(double seconds) {
  constexpr double kLongest = 1e9;  // Beyond any load, and within the clock's range.
  return std::chrono::round<LoadClock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongest)));
}

struct Outcome {
  LoadClock::time_point due;
  LoadClock::time_point sent;
  LoadClock::time_point ended;
  absl::Status status;
  Timing timing = {};
  std::string peer = {};
};

// Returns the outcome of the call that ended with this part.
Outcome OutcomeOf(const absl::StatusOr<Part>& part, LoadClock::time_point due,
                  LoadClock::time_point sent, LoadClock::time_point ended);

// Only what was due from `start` until `end` counts, except that a wrong answer always does.
struct Tally {
  struct Failures {
    int64_t count = 0;
    std::string first_message;
  };
  struct Interval {
    Histogram latency{2};  // Of the calls that were due in it.
    int64_t ok = 0;        // These two count the calls that ended in it.
    int64_t errors = 0;
    int64_t underruns = 0;  // The underruns that began in the interval.
  };

  bool Measures(LoadClock::time_point due) const { return due >= start && due < end; }
  void Add(const Outcome& outcome);
  void AddLatency(LoadClock::time_point due, LoadClock::time_point ended);
  void AddUnderrun(LoadClock::time_point from, LoadClock::time_point until);
  // For a call that made `audio` seconds.
  void AddRealTimeFactor(LoadClock::time_point due, LoadClock::time_point ended, double audio);
  int64_t errors() const;

  LoadClock::time_point start;  // The end of the warm-up.
  LoadClock::time_point end = LoadClock::time_point::max();
  double seconds = 0;  // How long calls were offered for.
  double last_ok_seconds = 0;
  bool interrupted = false;

  int64_t sent = 0;
  int64_t unsent = 0;  // Due, but never started.
  int64_t ok = 0;
  std::map<absl::StatusCode, Failures> failures;
  Failures wrong;
  std::map<std::string, int64_t> peers;

  // From when a call was due. A call that timed out counts, or a stall could hide in the errors. A
  // refusal does not, or overload would look fast.
  Histogram latency;
  Histogram queue;
  Histogram compute;
  Histogram transport;

  int64_t frames_due = 0;
  int64_t frames_on_time = 0;
  Histogram frame_latency;

  // What listeners heard.
  int64_t parts = 0;  // Pieces of audio that they waited for.
  double audio_seconds = 0;
  Histogram first_audio;       // Of each utterance, from when it was due.
  Histogram underruns;         // The length of each silence.
  Histogram real_time_factor;  // Of each call, in millionths.

  // The intervals double in length whenever there would be too many.
  double interval_seconds = 0.1;
  std::vector<Interval> timeline;

  // The generator's own state.
  Histogram lag;        // How long after it was due a call or frame was started.
  bool capped = false;  // It had to wait for --max-in-flight.
  double cpu_cores = 0;
  double busiest_thread = 0;  // As a share of one core.

 private:
  Interval& IntervalAt(LoadClock::time_point time);
};

}  // namespace lanewise
