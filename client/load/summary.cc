#include "absl/strings/str_join.h"
#include "client/load/report.h"
#include "kernels/base/tensor.h"

namespace lanewise {
namespace {

std::string Text(const Report& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_number_float() ? absl::StrFormat("%.8g", value.get<double>()) : value.dump();
}

std::string Fixed(const Report& value, int decimals) {
  return value.is_null() ? "-" : absl::StrFormat("%.*f", decimals, value.get<double>());
}

std::string LevelText(const Report& report, const Report& level) {
  if (report["mode"] == "rate") return Text(level) + " calls a second";
  return absl::StrCat(Text(level),
                      report["mode"] == "callers"     ? " caller"
                      : report["mode"] == "listeners" ? " listener"
                                                      : " speech stream",
                      level == 1 ? "" : "s");
}

std::string LoadText(const Report& report) {
  std::string text = LevelText(report, report["level"]);
  if (report["mode"] == "rate") text += report["poisson"] ? " (Poisson)" : " (evenly spaced)";
  if (report.contains("frames")) {
    absl::StrAppend(&text, " at ", Text(report["frames"]["rate"]),
                    " frames a second (calls in a frame: ", Text(report["frames"]["calls"]), ")");
  }
  if (report.contains("utterance_frames")) {
    absl::StrAppend(&text, " at ", Text(report["listeners"]["frame_rate"]),
                    " frames a second, in utterances of ", Text(report["utterance_frames"]));
  }
  absl::StrAppend(&text, report["streaming"] ? ", on gRPC streams" : ", unary", ", for ",
                  Text(report["duration_s"]), " s");
  if (report["warmup_s"] > 0)
    absl::StrAppend(&text, " after ", Text(report["warmup_s"]), " s of warm-up");
  return report["interrupted"] ? text + ", interrupted" : text;
}

std::string InputsText(const Report& report) {
  std::vector<std::string> parts;
  if (report.contains("sentences")) {
    const Report& sentences = report["sentences"];
    const Report& file = report["inputs"]["input"]["file"];
    parts.push_back(absl::StrCat(
        Text(sentences["count"]), " sentence", sentences["count"] == 1 ? "" : "s", " of ",
        Text(sentences["fewest_ids"]), " to ", Text(sentences["most_ids"]), " ids",
        file.is_null() ? ", made up from the voice's config" : " from " + Text(file),
        sentences["form"] == "text" ? ", with its letters standing in for phonemes" : ""));
  }
  for (const auto& [name, input] : report["inputs"].items()) {
    const bool from_config = input["source"] == "config";
    if (report.contains("sentences") && (from_config || name == "input")) continue;
    parts.push_back(absl::StrCat(name, ": ", Text(input["dtype"]), " ",
                                 ShapeString(input["shape"].get<std::vector<int64_t>>()),
                                 from_config               ? ", generated from the model's config"
                                 : input["file"].is_null() ? ", generated from the model's shape"
                                                           : " from " + Text(input["file"])));
  }
  for (const auto& [name, value] : report["parameters"].items())
    parts.push_back(name + "=" + Text(value));
  if (report["one_head"]) parts.emplace_back("one head a call");
  if (report["carries_state"]) parts.emplace_back("each stream carries its state");
  return absl::StrJoin(parts, "; ");
}

std::string CallsText(const Report& report) {
  std::string text = absl::StrCat(Text(report["sent"]), " sent, ", Text(report["ok"]), " ok, ",
                                  Text(report["errors"]), " failed");
  if (report["unanswered"] > 0)
    absl::StrAppend(&text, ", ", Text(report["unanswered"]), " still in flight");
  if (report["unsent"] > 0)
    absl::StrAppend(&text, "; ", Text(report["unsent"]), " more were due but not sent");
  return text;
}

void AddListenerFacts(const Report& heard, Table& facts) {
  facts.push_back(
      {"Audio", absl::StrCat(Fixed(heard["audio_s"], 1), " s, in ", Text(heard["parts"]),
                             " parts of ", Text(heard["utterances"]), " utterances")});
  const Report& first = heard["first_audio_ms"];
  facts.push_back(
      {"Waiting", absl::StrCat("first audio after ", Fixed(first["p50"], 1), " ms at p50 and ",
                               Fixed(first["p99"], 1), " ms at p99")});
  const Report& factor = heard["real_time_factor"];
  facts.push_back({"Speed", absl::StrCat("real-time factor ", Fixed(factor["p50"], 3),
                                         " at p50 and ", Fixed(factor["p99"], 3), " at p99")});
  std::string underruns =
      absl::StrCat(Text(heard["underruns"]), " with a buffer of ", Text(heard["buffer_ms"]), " ms");
  if (heard["underruns"] > 0) {
    absl::StrAppend(&underruns, ": ", Fixed(heard["late_percent"], 2), "% of parts, and ",
                    Fixed(heard["silence_s"], 3), " s of silence");
  }
  facts.push_back({"Underruns", underruns});
}

std::vector<std::string> SweepRow(const Report& trial) {
  const std::string result = trial["interrupted"]        ? "interrupted"
                             : trial["failures"].empty() ? "passed"
                                                         : Text(trial["failures"][0]);
  if (trial.contains("listeners")) {
    const Report& heard = trial["listeners"];
    return {Text(trial["level"]),
            Fixed(heard["first_audio_ms"]["p99"], 1),
            Fixed(heard["real_time_factor"]["p99"], 3),
            Text(heard["underruns"]),
            Text(trial["errors"]),
            result};
  }
  return {Text(trial["level"]),
          Fixed(trial["achieved_rate"], 1),
          Fixed(trial["latency_ms"]["p50"], 3),
          Fixed(trial["latency_ms"]["p99"], 3),
          Text(trial["errors"]),
          result};
}

std::vector<std::string> SweepHeadings(const Report& trial) {
  if (trial.contains("listeners"))
    return {"listeners", "first p99 ms", "RTF p99", "underruns", "errors", "result"};
  return {Text(trial["mode"]), "achieved/s", "p50 ms", "p99 ms", "errors", "result"};
}

std::string SweepLine(const std::vector<std::string>& cells) {
  return absl::StrFormat("%10s %12s %10s %10s %8s  %s\n", cells[0], cells[1], cells[2], cells[3],
                         cells[4], Printable(cells[5]));
}

}  // namespace

std::string Headline(const Report& report) {
  return absl::StrCat(Text(report["model"]), " (", Text(report["op"]), ") at ",
                      Text(report["target"]));
}

Table Facts(const Report& report) {
  Table facts;
  if (report.contains("sweep")) {
    const Report& best = report["sweep"]["best"];
    facts.push_back({"Sweep", best.is_null()
                                  ? "no level passed; the last follows"
                                  : "the highest level that passed is " + LevelText(report, best)});
  }
  facts.push_back({"Load", LoadText(report)});
  facts.push_back({"Inputs", InputsText(report)});
  const Report& offered = report["offered_rate"];
  facts.push_back(
      {"Rate", absl::StrCat(offered.is_null() ? "" : Fixed(offered, 1) + " offered, ",
                            Fixed(report["achieved_rate"], 1), " achieved, each second")});
  facts.push_back({"Calls", CallsText(report)});
  for (const auto& [status, count] : report["errors_by_status"].items()) {
    facts.push_back({"Errors", absl::StrCat(Text(count), " ", status, ", such as: ",
                                            Text(report["error_messages"][status]))});
  }
  if (report.contains("frames")) {
    const Report& frames = report["frames"];
    facts.push_back({"Frames", absl::StrCat(Text(frames["due"]), " due, ", Text(frames["late"]),
                                            " late (", Fixed(frames["late_percent"], 2), "%)")});
  }
  if (report.contains("listeners")) AddListenerFacts(report["listeners"], facts);
  if (!report["verified_against"].is_null()) {
    facts.push_back({"Answers", absl::StrCat(Text(report["wrong"]), " differ from ",
                                             Text(report["verified_against"]))});
  }
  if (report["servers"].size() > 1) {
    for (const auto& [peer, count] : report["servers"].items())
      facts.push_back({"Server", absl::StrCat(peer, " answered ", Text(count))});
  }
  for (const Report& warning : report["warnings"]) facts.push_back({"Warning", Text(warning)});
  for (const Report& failure : report["failures"]) facts.push_back({"FAILED", Text(failure)});
  return facts;
}

Table TimeTable(const Report& report) {
  Table table = {{"ms", "mean", "p50", "p90", "p99", "p99.9", "max"}};
  const auto add = [&](const char* label, const Report& times) {
    table.push_back({label});
    for (const Report& time : times) table.back().push_back(Fixed(time, 3));
  };
  if (report.contains("frames")) add("Frame", report["frames"]["latency_ms"]);
  if (report.contains("listeners")) {
    add("First audio", report["listeners"]["first_audio_ms"]);
    if (report["listeners"]["underruns"] > 0) add("Underrun", report["listeners"]["underrun_ms"]);
  }
  add("Latency", report["latency_ms"]);
  add("Queue", report["queue_ms"]);
  add("Compute", report["compute_ms"]);
  add("Transport", report["transport_ms"]);
  if (report["mode"] != "callers") add("Send lag", report["generator"]["lag_ms"]);
  return table;
}

Table SweepTable(const Report& report) {
  Table table = {SweepHeadings(report)};
  for (const Report& trial : report["sweep"]["steps"]) table.push_back(SweepRow(trial));
  return table;
}

std::string SweepTrialText(const Report& trial, bool first) {
  return (first ? SweepLine(SweepHeadings(trial)) : "") + SweepLine(SweepRow(trial));
}

std::string SummaryText(const Report& report) {
  std::string text = absl::StrFormat("%-10s %s\n", "Model", Printable(Headline(report)));
  for (const auto& fact : Facts(report))
    absl::StrAppendFormat(&text, "%-10s %s\n", fact[0], Printable(fact[1]));
  text += "\n";
  for (const auto& row : TimeTable(report)) {
    absl::StrAppendFormat(&text, "%-11s", row[0]);
    for (size_t i = 1; i < row.size(); ++i) absl::StrAppendFormat(&text, " %10s", row[i]);
    text += "\n";
  }
  return text;
}

}  // namespace lanewise
