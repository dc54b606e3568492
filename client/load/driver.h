// What every kind of load shares. One thread, the pacer, starts whatever the clock makes due. The
// clients' own threads take the replies, and the thread that called Run watches.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "client/client.h"
#include "client/load/command.h"
#include "client/load/script.h"
#include "client/load/tally.h"

namespace lanewise {

struct Progress {
  double seconds;  // Since the warm-up ended, so negative within it.
  int64_t ok;
  int64_t errors;
  int64_t in_flight;
  int64_t underruns;
  std::optional<int64_t> p99_us;  // Of the latency or, for listeners, of the time to first audio.
};

// Calls in flight must keep it alive, since an interrupted load does not wait for them all.
class LoadDriver : public std::enable_shared_from_this<LoadDriver> {
 public:
  virtual ~LoadDriver() = default;

  // Runs the load, once. `watch` runs on this thread about ten times a second. If it returns false
  // the load ends early, and calls in flight get a second to finish.
  Tally Run(const std::function<bool(const Progress&)>& watch);

 protected:
  using TimePoint = LoadClock::time_point;
  // Stands for a call in flight, and points to the time when the call was due.
  using Ticket = std::list<TimePoint>::iterator;

  LoadDriver(std::shared_ptr<const Script> script, const LoadPlan& plan)
      : script_(std::move(script)), plan_(plan), random_(plan.seed) {}

  // The body of the pacer thread.
  virtual void Pace() = 0;
  // Adds to the final tally whatever was left undone. It runs under the mutex.
  virtual void Conclude(Tally& tally) = 0;

  // Whether it is too late to start even what is overdue.
  bool Over(TimePoint now) const;
  // Sleeps until `due`, or returns false if the load is over first.
  bool Await(TimePoint due);
  // For a pacer that gives up at `due`: how many of its events, at `rate` a second, should have
  // been measured and now never will be.
  int64_t Missed(TimePoint due, double rate) const;
  // `count` random times within `span`, in order.
  std::vector<LoadClock::duration> Phases(size_t count, LoadClock::duration span);

  // These two need the mutex to be held. OpenCall raises `in_flight_`. The caller lowers it after
  // CloseCall, once it has opened any call that follows. `fault` says how the answer was wrong, if
  // it was.
  Ticket OpenCall(TimePoint due);
  void CloseCall(Ticket ticket, const Outcome& outcome, const std::optional<std::string>& fault);

  const std::shared_ptr<const Script> script_;
  const LoadPlan plan_;
  std::mt19937_64 random_;  // Only for the pacer.
  TimePoint begin_;
  TimePoint start_;  // After the warm-up.
  TimePoint end_;
  std::atomic<bool> interrupted_ = false;
  std::atomic<int64_t> in_flight_ = 0;
  std::mutex mutex_;  // Guards the tally, and the tickets.
  Tally tally_;

 private:
  // Calls `watch` until the load is over. Returns the time of the interruption, or TimePoint::max()
  // if there was none.
  TimePoint Watch(const std::function<bool(const Progress&)>& watch);
  Progress ProgressAt(TimePoint now);

  std::list<TimePoint> unanswered_;
};

// Calls with one reply each: at a rate, from callers, or in the frames of speech streams.
std::shared_ptr<LoadDriver> CallGenerator(const std::vector<Client>& clients,
                                          std::shared_ptr<const Script> script,
                                          const LoadPlan& plan);

// Listeners who each hear one sentence after another, in parts.
std::shared_ptr<LoadDriver> VoiceListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan);

// Listeners who each feed a codec in real time, through one sequence after another.
std::shared_ptr<LoadDriver> CodecListeners(const std::vector<Client>& clients,
                                           std::shared_ptr<const Script> script,
                                           const LoadPlan& plan);

}  // namespace lanewise
