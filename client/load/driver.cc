#include "client/load/driver.h"

#include <sys/prctl.h>

#include <algorithm>
#include <ctime>
#include <thread>

namespace lanewise {
namespace {

using namespace std::chrono_literals;

// A generator that is behind gets this long after the end to send what was due.
constexpr auto kGrace = 500ms;

double CpuSeconds(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

}  // namespace

Tally LoadDriver::Run(const std::function<bool(const Progress&)>& watch) {
  const double cpu_before = CpuSeconds(CLOCK_PROCESS_CPUTIME_ID);
  begin_ = LoadClock::now();
  tally_.start = start_ = begin_ + Duration(plan_.warmup_seconds);
  end_ = start_ + Duration(plan_.seconds);
  if (plan_.mode == LoadMode::kVoiceListeners) tally_.end = end_;
  double pacer_cpu = 0;
  ++in_flight_;  // The pacer counts as a call until it has ended.
  std::thread pacer([&] {
    prctl(PR_SET_TIMERSLACK, 1);  // By default every sleep may be 50 us too long.
    Pace();
    pacer_cpu = CpuSeconds(CLOCK_THREAD_CPUTIME_ID);
    --in_flight_;
  });
  const TimePoint stopped = Watch(watch);
  pacer.join();

  const double wall = Seconds(LoadClock::now() - begin_);
  const double cpu = CpuSeconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
  const std::lock_guard lock(mutex_);
  Tally tally = tally_;
  // Unanswered calls have taken at least this long, and leaving them out would hide a stall.
  for (const TimePoint due : unanswered_) tally.AddLatency(due, LoadClock::now());
  Conclude(tally);
  tally.interrupted = interrupted_;
  tally.seconds = std::max(Seconds(std::min(stopped, end_) - start_), 0.0);
  tally.cpu_cores = cpu / wall;
  tally.busiest_thread = std::max(pacer_cpu, (cpu - pacer_cpu) / plan_.connections) / wall;
  return tally;
}

LoadDriver::TimePoint LoadDriver::Watch(const std::function<bool(const Progress&)>& watch) {
  TimePoint stopped = TimePoint::max();
  for (int tick = 0;; ++tick) {
    const TimePoint now = LoadClock::now();
    if (interrupted_ ? in_flight_ == 0 || now - stopped > 1s : in_flight_ == 0 && now >= end_)
      return stopped;
    if (tick % 5 == 0 && !interrupted_ && !watch(ProgressAt(now))) {
      interrupted_ = true;
      stopped = now;
    }
    std::this_thread::sleep_for(20ms);
  }
}

Progress LoadDriver::ProgressAt(TimePoint now) {
  const std::lock_guard lock(mutex_);
  Progress progress = {Seconds(now - start_), tally_.ok, tally_.errors()};
  progress.in_flight = tally_.sent - progress.ok - progress.errors;
  progress.underruns = tally_.underruns.count();
  const Histogram& times = plan_.has_listeners() ? tally_.first_audio : tally_.latency;
  if (times.count() > 0) progress.p99_us = times.Percentile(99);
  return progress;
}

bool LoadDriver::Over(TimePoint now) const { return interrupted_ || now > end_ + kGrace; }

bool LoadDriver::Await(TimePoint due) {
  TimePoint now = LoadClock::now();
  for (; now < due && !interrupted_; now = LoadClock::now())
    std::this_thread::sleep_until(std::min(due, now + 50ms));
  if (Over(now)) return false;
  const std::lock_guard lock(mutex_);
  if (due >= start_) tally_.lag.Record(now - due);
  return true;
}

int64_t LoadDriver::Missed(TimePoint due, double rate) const {
  const double seconds = Seconds(std::min(end_, LoadClock::now()) - std::max(due, start_));
  return static_cast<int64_t>(std::max(seconds, 0.0) * rate);
}

std::vector<LoadClock::duration> LoadDriver::Phases(size_t count, LoadClock::duration span) {
  std::uniform_int_distribution<LoadClock::rep> phase(
      0, std::max<LoadClock::rep>(span.count() - 1, 0));
  std::vector<LoadClock::duration> phases(count);
  for (auto& each : phases) each = LoadClock::duration(phase(random_));
  std::sort(phases.begin(), phases.end());
  return phases;
}

LoadDriver::Ticket LoadDriver::OpenCall(TimePoint due) {
  ++in_flight_;
  tally_.sent += tally_.Measures(due) ? 1 : 0;
  return unanswered_.insert(unanswered_.end(), due);
}

void LoadDriver::CloseCall(Ticket ticket, const Outcome& outcome,
                           const std::optional<std::string>& fault) {
  unanswered_.erase(ticket);
  if (fault && tally_.wrong.count++ == 0) tally_.wrong.first_message = *fault;
  tally_.Add(outcome);
}

}  // namespace lanewise
