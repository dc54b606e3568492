#include "client/load/tally.h"

#include <algorithm>

namespace lanewise {
namespace {

constexpr double kMostIntervals = 240;
constexpr size_t kMostPeers = 1024;

}  // namespace

Outcome OutcomeOf(const absl::StatusOr<Part>& part, LoadClock::time_point due,
                  LoadClock::time_point sent, LoadClock::time_point ended) {
  if (!part.ok()) return {due, sent, ended, part.status()};
  return {due, sent, ended, absl::OkStatus(), part->timing, part->peer};
}

Tally::Interval& Tally::IntervalAt(LoadClock::time_point time) {
  const double at = Seconds(time - start);
  while (at >= kMostIntervals * interval_seconds) {
    std::vector<Interval> halved((timeline.size() + 1) / 2);
    for (size_t i = 0; i < timeline.size(); ++i) {
      halved[i / 2].latency.Add(timeline[i].latency);
      halved[i / 2].ok += timeline[i].ok;
      halved[i / 2].errors += timeline[i].errors;
      halved[i / 2].underruns += timeline[i].underruns;
    }
    timeline = std::move(halved);
    interval_seconds *= 2;
  }
  const auto index = static_cast<size_t>(at / interval_seconds);
  if (index >= timeline.size()) timeline.resize(index + 1);
  return timeline[index];
}

void Tally::AddLatency(LoadClock::time_point due, LoadClock::time_point ended) {
  if (!Measures(due)) return;
  latency.Record(ended - due);
  IntervalAt(due).latency.Record(ended - due);
}

void Tally::AddUnderrun(LoadClock::time_point from, LoadClock::time_point until) {
  underruns.Record(until - from);
  ++IntervalAt(std::max(from, start)).underruns;
}

void Tally::AddRealTimeFactor(LoadClock::time_point due, LoadClock::time_point ended,
                              double audio) {
  if (Measures(due) && audio > 0) real_time_factor.Record(Duration(Seconds(ended - due) / audio));
}

void Tally::Add(const Outcome& outcome) {
  if (!Measures(outcome.due)) return;
  const absl::Status& status = outcome.status;
  if (status.ok() || absl::IsDeadlineExceeded(status)) AddLatency(outcome.due, outcome.ended);
  if (!status.ok()) {
    ++IntervalAt(outcome.ended).errors;
    Failures& alike = failures[status.code()];
    if (alike.count++ == 0) alike.first_message = std::string(status.message());
    return;
  }
  ++ok;
  ++IntervalAt(outcome.ended).ok;
  last_ok_seconds = std::max(last_ok_seconds, Seconds(outcome.ended - start));
  const auto [queue_us, compute_us] = outcome.timing;
  queue.Record(queue_us);
  compute.Record(compute_us);
  transport.Record(outcome.ended - outcome.sent - std::chrono::microseconds(queue_us + compute_us));
  ++peers[peers.size() < kMostPeers || peers.contains(outcome.peer) ? outcome.peer : "others"];
}

int64_t Tally::errors() const {
  int64_t total = 0;
  for (const auto& [code, alike] : failures) total += alike.count;
  return total;
}

}  // namespace lanewise
