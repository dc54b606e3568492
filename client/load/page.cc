#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "client/load/chart.h"
#include "client/load/report.h"

namespace lanewise {
namespace {

constexpr char kStyle[] = R"(
:root { color-scheme: light dark; --ink: #1b2430; --soft: #5c6875; --rule: #dfe3e8; --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6eaef; --soft: #9aa5b1; --rule: #333c47; --paper: #14181e }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 880px; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 2rem 0 .4rem }
p { color: var(--soft); margin: .2rem 0 .8rem }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
td, th { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right }
td:first-child, th:first-child, .facts td, .sweep td:last-child, .sweep th:last-child { text-align: left }
th, .facts td:first-child { color: var(--soft); font-weight: 500; vertical-align: top }
.facts td:last-child { overflow-wrap: anywhere }
tr.Warning td { background: #e69f0026 }
tr.FAILED td { background: #d5433326 }
svg { width: 100%; min-width: 560px }
svg text { fill: var(--soft); font-size: 13px }
svg .grid { stroke: var(--rule) }
svg g path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }
svg circle { fill: currentColor }
svg .faint:not(:hover) { opacity: 0 }
.main { color: #1f7ac4 } .tail { color: #e08a00 } .worst { color: #98a2ae } .bad { color: #d54333 }
.goal { color: var(--soft); stroke-dasharray: 5 4 }
)";

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(Printable(text),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string TableHtml(const Table& table, const char* style, bool headed) {
  std::string html = absl::StrFormat("<table class=\"%s\">\n", style);
  for (const auto& row : table) {
    const char* tag = headed && &row == table.data() ? "th" : "td";
    html += headed ? "<tr>" : absl::StrFormat("<tr class=\"%s\">", Escaped(row[0]));
    for (const std::string& cell : row)
      absl::StrAppendFormat(&html, "<%1$s>%2$s</%1$s>", tag, Escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string Section(const char* title, const char* note, const std::string& body) {
  return absl::StrFormat("<h2>%s</h2><p>%s</p><section>%s</section>\n", title, note, body);
}

Chart::Point PointAt(double x, const Report& y, const char* unit, const std::string& where) {
  if (y.is_null()) return {x};
  return {x, y.get<double>(), absl::StrFormat("%.6g %s at %s", y.get<double>(), unit, where)};
}

Chart::Line Level(const char* name, double y, double length) {
  return {name, "goal", {{0, y}, {length, y}}};
}

Chart PercentileChart(const Report& percentiles, const char* name) {
  Chart chart = {"percentile", "ms", {{name, "main"}}};
  double nines = 0;
  for (const Report& point : percentiles) {
    const double percent = point["percent"];
    nines = -std::log10(1 - percent / 100);
    chart.lines[0].points.push_back(
        PointAt(nines, point["ms"], "ms", absl::StrFormat("%.8g%%", percent)));
  }
  chart.x_ticks = {{0, "0%"}, {std::log10(2), "50%"}};
  for (int i = 1; i == 1 || i - 1 < nines - 1e-6; ++i)
    chart.x_ticks.push_back({1.0 * i, absl::StrFormat("%.12g%%", 100 - 100 / std::pow(10, i))});
  return chart;
}

// A last interval that the load only partly fills would show as a fall in the rate.
Chart::Line OverTime(const Report& report, const char* key, Chart::Line line, const char* unit) {
  const double length = report["interval_s"];
  const bool rate = std::string_view(unit) != "ms";
  const Report& timeline = report["timeline"];
  for (const Report& interval : timeline) {
    const double start = interval["start_s"];
    const bool partial = start + length > report["duration_s"].get<double>() + 1e-6;
    if (partial && start > 0 && (rate ? &interval == &timeline.back() : interval[key].is_null()))
      break;
    line.points.push_back(
        PointAt(start + length / 2, interval[key], unit, absl::StrFormat("%g s", start)));
  }
  return line;
}

Chart LatencyChart(const Report& report) {
  return {"seconds",
          "ms",
          {OverTime(report, "max", {"max", "worst"}, "ms"),
           OverTime(report, "p99", {"p99", "tail"}, "ms"),
           OverTime(report, "p50", {"p50", "main"}, "ms")}};
}

Chart ThroughputChart(const Report& report) {
  Chart chart = {"seconds", "calls a second"};
  if (!report["offered_rate"].is_null())
    chart.lines.push_back(Level("offered", report["offered_rate"], report["duration_s"]));
  if (report["errors"] > 0)
    chart.lines.push_back(OverTime(report, "error_rate", {"failed", "bad"}, "a second"));
  chart.lines.push_back(OverTime(report, "ok_rate", {"ok", "main"}, "a second"));
  return chart;
}

std::string ListenersHtml(const Report& report) {
  Chart::Line underruns = {"underruns", "bad"};
  for (const Report& interval : report["timeline"]) {
    const double start = interval["start_s"];
    underruns.points.push_back(PointAt(start + report["interval_s"].get<double>() / 2,
                                       interval["underruns"], "underruns",
                                       absl::StrFormat("%g s", start)));
  }
  return Section("Time to first audio", "Of each utterance, from when it was due.",
                 PercentileChart(report["first_audio_percentiles"], "first audio").Svg()) +
         Section("Underruns over time", "By when a listener ran out of audio.",
                 Chart{"seconds", "underruns", {underruns}}.Svg());
}

// `trials` is in the order of their levels.
std::string ListenerSweepHtml(const Report& report, const std::vector<Report>& trials) {
  Chart first = {"listeners", "ms to first audio", {{"p99", "tail"}, {"p50", "main"}}};
  Chart factor = {"listeners", "real-time factor", {{"p99", "tail"}, {"p50", "main"}}};
  Chart underruns = {"listeners", "underruns", {{"underruns", "bad"}}};
  for (const Report& trial : trials) {
    const double x = trial["level"];
    const std::string where = absl::StrFormat("%g listeners", x);
    const Report& heard = trial["listeners"];
    for (Chart::Line& line : first.lines)
      line.points.push_back(PointAt(x, heard["first_audio_ms"][line.name], "ms", where));
    for (Chart::Line& line : factor.lines)
      line.points.push_back(
          PointAt(x, heard["real_time_factor"][line.name], "of real time", where));
    underruns.lines[0].points.push_back(PointAt(x, heard["underruns"], "underruns", where));
  }
  first.lines.push_back(
      Level("bound", report["sweep"]["max_first_audio_ms"], trials.back()["level"]));
  return Section(
      "How many listeners", "Each level of the sweep. The other sections show one of them.",
      underruns.Svg() + first.Svg() + factor.Svg() + TableHtml(SweepTable(report), "sweep", true));
}

std::string SweepHtml(const Report& report) {
  std::vector<Report> trials = report["sweep"]["steps"];
  std::sort(trials.begin(), trials.end(),
            [](const Report& a, const Report& b) { return a["level"] < b["level"]; });
  if (report.contains("listeners")) return ListenerSweepHtml(report, trials);
  const std::string level =
      report["mode"] == "rate" ? "offered calls a second" : report["mode"].get<std::string>();
  Chart throughput = {level, "calls a second", {{"achieved", "main"}}};
  Chart latency = {level, "ms", {{"p99", "tail"}, {"p50", "main"}}};
  for (const Report& trial : trials) {
    const double x = trial["level"];
    const std::string where = absl::StrFormat("%g %s", x, level);
    throughput.lines[0].points.push_back(PointAt(x, trial["achieved_rate"], "a second", where));
    latency.lines[0].points.push_back(PointAt(x, trial["latency_ms"]["p99"], "ms", where));
    latency.lines[1].points.push_back(PointAt(x, trial["latency_ms"]["p50"], "ms", where));
  }
  if (const Report& bound = report["sweep"]["max_p99_ms"]; !bound.is_null())
    latency.lines.push_back(Level("bound", bound, trials.back()["level"]));
  return Section("Throughput curve",
                 "Each level of the sweep. The other sections show one of them.",
                 throughput.Svg() + latency.Svg() + TableHtml(SweepTable(report), "sweep", true));
}

}  // namespace

std::string ReportPage(const Report& report) {
  return absl::StrCat(
      absl::StrFormat(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Lanewise load: %1$s</title><style>%2$s</style>
<h1>%1$s</h1><p>A load test by Lanewise</p>
)",
                      Escaped(Headline(report)), kStyle),
      TableHtml(Facts(report), "facts", false), report.contains("sweep") ? SweepHtml(report) : "",
      report.contains("listeners") ? ListenersHtml(report) : "",
      Section("Where the time went",
              "Latency counts from when a call was due. The server reports queue and compute, and "
              "transport is the rest of the round trip.",
              TableHtml(TimeTable(report), "times", true)),
      Section("Latency percentiles", "Each step to the right is ten times rarer.",
              PercentileChart(report["percentiles"], "latency").Svg()),
      Section("Latency over time", "By when calls were due.", LatencyChart(report).Svg()),
      Section("Throughput over time", "By when calls ended.", ThroughputChart(report).Svg()),
      "</html>\n");
}

}  // namespace lanewise
