#include <algorithm>
#include <cmath>

#include "client/load/report.h"

namespace lanewise {
namespace {

constexpr double kBusyShare = 0.85;

double Rounded(double value) { return std::round(value * 1e3) / 1e3; }
double Milliseconds(int64_t microseconds) { return static_cast<double>(microseconds) / 1e3; }
double Percent(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
}

// Summarises a histogram, with nulls if it is empty. Values are divided by `unit`, which by default
// turns microseconds into ms.
Report Times(const Histogram& times, double unit = 1e3) {
  const auto at = [&](double percent) {
    return times.count() == 0 ? Report()
                              : Report(static_cast<double>(times.Percentile(percent)) / unit);
  };
  return {{"mean", times.count() == 0 ? Report() : Report(std::round(times.Mean()) / unit)},
          {"p50", at(50)},
          {"p90", at(90)},
          {"p99", at(99)},
          {"p999", at(99.9)},
          {"max", at(100)}};
}

// Returns points for a chart of percentiles, evenly spaced in the number of nines, as far as there
// are enough samples.
Report Percentiles(const Histogram& times) {
  Report curve = Report::array();
  for (int i = 0; times.count() > 0; ++i) {
    const double one_in = std::pow(10, i / 20.0);
    const double percent = 100 - 100 / one_in;
    curve.push_back({{"percent", percent}, {"ms", Milliseconds(times.Percentile(percent))}});
    if (one_in > static_cast<double>(times.count())) break;
  }
  return curve;
}

Report Timeline(const Tally& tally) {
  Report points = Report::array();
  for (const Tally::Interval& interval : tally.timeline) {
    const Report times = Times(interval.latency);
    const double length = tally.interval_seconds;
    points.push_back({{"start_s", Rounded(static_cast<double>(points.size()) * length)},
                      {"ok_rate", Rounded(static_cast<double>(interval.ok) / length)},
                      {"error_rate", Rounded(static_cast<double>(interval.errors) / length)},
                      {"underruns", interval.underruns},
                      {"p50", times["p50"]},
                      {"p99", times["p99"]},
                      {"max", times["max"]}});
  }
  return points;
}

Report ListenersReport(const Tally& tally, const LoadPlan& plan) {
  const Histogram& underruns = tally.underruns;
  const double silence_us =
      underruns.count() == 0 ? 0 : underruns.Mean() * static_cast<double>(underruns.count());
  Report report = {{"sample_rate", plan.sample_rate},
                   {"buffer_ms", plan.buffer_ms.value_or(0)},
                   {"utterances", tally.first_audio.count()},
                   {"parts", tally.parts},
                   {"audio_s", Rounded(tally.audio_seconds)},
                   {"first_audio_ms", Times(tally.first_audio)},
                   {"real_time_factor", Times(tally.real_time_factor, 1e6)},
                   {"underruns", underruns.count()},
                   {"late_percent", Percent(underruns.count(), tally.parts)},
                   {"silence_s", Rounded(silence_us / 1e6)},
                   {"underrun_ms", Times(underruns)}};
  if (plan.mode == LoadMode::kCodecListeners) report["frame_rate"] = plan.frame_rate;
  return report;
}

Report Warnings(const Tally& tally, const LoadPlan& plan) {
  Report warnings = Report::array();
  const auto p99 = [](const Histogram& times) {
    return times.count() > 0 ? times.Percentile(99) : 0;
  };
  const int64_t lag_us = p99(tally.lag);
  if (tally.capped) {
    warnings.push_back(absl::StrFormat(
        "calls waited for a place among the %d of --max-in-flight; the wait counts as latency",
        plan.max_in_flight));
  } else if (lag_us > 1000 && 4 * lag_us > p99(tally.latency)) {
    warnings.push_back(absl::StrFormat(
        "the generator is a bottleneck: it started 1%% of calls %.1f ms or more after they were "
        "due, which counts as latency; give it idle cores or a machine of its own",
        Milliseconds(lag_us)));
  }
  if (tally.busiest_thread > kBusyShare) {
    warnings.push_back(absl::StrFormat(
        "the generator is a bottleneck: a thread of it was %.0f%% busy; raise --connections, or "
        "run several",
        100 * std::min(tally.busiest_thread, 1.0)));
  }
  // Each sentence can wait for as long as it plays, so a backlog takes a while to be heard.
  const Histogram& factors = tally.real_time_factor;
  if (plan.mode == LoadMode::kVoiceListeners && tally.underruns.count() == 0 &&
      factors.count() > 0 && factors.Percentile(90) > 500'000 &&
      tally.seconds < 10 * plan.sentence_seconds) {
    warnings.push_back(absl::StrFormat(
        "some sentences took over half as long to make as to play, so a backlog may be growing; "
        "confirm this level with --duration %.0f or more",
        std::ceil(10 * plan.sentence_seconds)));
  }
  return warnings;
}

Report Failures(const Report& report, const Tally& tally, const Thresholds& limits) {
  Report failures = Report::array();
  const auto at_most = [&](const char* what, const Report& value, std::optional<double> limit,
                           const char* unit, const char* flag) {
    if (!limit || value.is_null() || value.get<double>() <= *limit) return;
    failures.push_back(
        absl::StrFormat("%s %.4g%s, over %s %g", what, value.get<double>(), unit, flag, *limit));
  };
  if (tally.ok == 0) failures.push_back("no call succeeded");
  if (tally.wrong.count > 0) {
    failures.push_back(
        absl::StrCat("wrong answers: ", tally.wrong.count, "; ", tally.wrong.first_message));
  }
  at_most("p50 is", report["latency_ms"]["p50"], limits.p50_ms, " ms", "--max-p50");
  at_most("p99 is", report["latency_ms"]["p99"], limits.p99_ms, " ms", "--max-p99");
  at_most("failed or unsent calls are",
          Percent(tally.errors() + tally.unsent, tally.sent + tally.unsent), limits.error_percent,
          "%", "--max-errors");
  if (report.contains("frames"))
    at_most("late frames are", report["frames"]["late_percent"], limits.late_percent, "%",
            "--max-late");
  if (report.contains("listeners")) {
    const Report& heard = report["listeners"];
    at_most("underruns are", heard["underruns"], limits.underruns, "", "--max-underruns");
    at_most("late parts are", heard["late_percent"], limits.late_percent, "%", "--max-late");
    at_most("first audio at p99 is", heard["first_audio_ms"]["p99"], limits.first_audio_ms, " ms",
            "--max-first-audio");
  }
  if (const auto failure = RateFailure(report, limits)) failures.push_back(*failure);
  return failures;
}

}  // namespace

std::optional<std::string> RateFailure(const Report& report, const Thresholds& thresholds) {
  const double rate = report["achieved_rate"];
  if (!thresholds.least_rate || rate >= *thresholds.least_rate) return std::nullopt;
  return absl::StrFormat("%.6g calls a second succeeded, under --min-rate %g", rate,
                         *thresholds.least_rate);
}

Report Findings(const Tally& tally, const LoadPlan& plan, const Thresholds& thresholds) {
  const bool speech = plan.mode == LoadMode::kSpeech;
  Report offered;  // Callers and a voice's listeners have no rate that is known beforehand.
  if (plan.mode == LoadMode::kRate) offered = plan.level;
  if (speech) offered = plan.level * (plan.frame_rate * plan.calls_per_frame);
  if (plan.mode == LoadMode::kCodecListeners) offered = plan.level * plan.chunk_rate();
  // A backlog that is answered after the end was not served within it.
  const double span = std::max({tally.seconds, tally.last_ok_seconds, 1e-9});
  Report report = {
      {"mode", speech                         ? "streams"
               : plan.has_listeners()         ? "listeners"
               : plan.mode == LoadMode::kRate ? "rate"
                                              : "callers"},
      {"level", plan.level},
      {"poisson", plan.poisson},
      {"streaming", plan.streaming},
      {"connections", plan.connections},
      {"warmup_s", plan.warmup_seconds},
      {"duration_s", Rounded(tally.seconds)},
      {"interrupted", tally.interrupted},
      {"offered_rate", offered},
      {"achieved_rate", Rounded(static_cast<double>(tally.ok) / span)},
      {"sent", tally.sent},
      {"ok", tally.ok},
      {"errors", tally.errors()},
      {"unanswered", tally.sent - tally.ok - tally.errors()},
      {"unsent", tally.unsent},
      {"wrong", tally.wrong.count},
      {"errors_by_status", Report::object()},
      {"error_messages", Report::object()},
      {"latency_ms", Times(tally.latency)},
      {"queue_ms", Times(tally.queue)},
      {"compute_ms", Times(tally.compute)},
      {"transport_ms", Times(tally.transport)},
      {"servers", tally.peers},
      {"generator", {{"cpu_cores", Rounded(tally.cpu_cores)}, {"lag_ms", Times(tally.lag)}}}};
  for (const auto& [code, alike] : tally.failures) {
    report["errors_by_status"][absl::StatusCodeToString(code)] = alike.count;
    report["error_messages"][absl::StatusCodeToString(code)] = alike.first_message;
  }
  if (speech) {
    const int64_t late = tally.frames_due - tally.frames_on_time;
    report["frames"] = {{"rate", plan.frame_rate},
                        {"calls", plan.calls_per_frame},
                        {"due", tally.frames_due},
                        {"late", late},
                        {"late_percent", Percent(late, tally.frames_due)},
                        {"latency_ms", Times(tally.frame_latency)}};
  }
  if (plan.has_listeners()) report["listeners"] = ListenersReport(tally, plan);
  Report failures = Failures(report, tally, thresholds);
  report.update({{"warnings", Warnings(tally, plan)},
                 {"failures", std::move(failures)},
                 {"percentiles", Percentiles(tally.latency)},
                 {"interval_s", tally.interval_seconds},
                 {"timeline", Timeline(tally)},
                 {"latency_histogram_us", tally.latency.Encode()}});
  if (plan.has_listeners()) report["first_audio_percentiles"] = Percentiles(tally.first_audio);
  return report;
}

}  // namespace lanewise
