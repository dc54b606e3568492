#include "client/load/command.h"

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "client/load/driver.h"
#include "client/load/listeners.h"
#include "client/load/report.h"
#include "client/load/sweep.h"
#include "client/target.h"
#include "kernels/base/status_macros.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

std::atomic<bool> interrupted = false;

// Makes SIGINT and SIGTERM end the load early. A second one ends the program at once.
void CatchInterrupts() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  // Ctrl-C also ends whatever reads the output, and the files are yet to be saved.
  std::signal(SIGPIPE, SIG_IGN);
}

// By default malloc gives the memory of large messages back to the system, and faults it in again.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

// Short enough for 80 columns, since a line that wraps cannot be overwritten.
std::string ProgressLine(const Progress& now, const LoadPlan& plan) {
  if (now.seconds < 0) return absl::StrFormat("warming up, %.1f s to go", -now.seconds);
  const std::string p99 =
      now.p99_us ? absl::StrFormat("%.2f", static_cast<double>(*now.p99_us) / 1e3) : "-";
  if (plan.has_listeners()) {
    return absl::StrFormat("%.1f/%g s  first audio p99 %s ms  %d underruns  %d failed", now.seconds,
                           plan.seconds, p99, now.underruns, now.errors);
  }
  return absl::StrFormat("%.1f/%g s  %.0f ok/s  p99 %s ms  %d failed  %d in flight", now.seconds,
                         plan.seconds, static_cast<double>(now.ok) / std::max(now.seconds, 0.1),
                         p99, now.errors, now.in_flight);
}

struct Load {
  Report Run(const LoadPlan& plan, const Thresholds& thresholds) const {
    constexpr char kClearLine[] = "\r\x1b[K";
    const bool live = isatty(STDERR_FILENO) != 0;
    const auto kind = plan.mode == LoadMode::kVoiceListeners   ? VoiceListeners
                      : plan.mode == LoadMode::kCodecListeners ? CodecListeners
                                                               : CallGenerator;
    const Tally tally = kind(clients, script, plan)->Run([&](const Progress& now) {
      if (live) std::cerr << kClearLine + ProgressLine(now, plan);
      return !interrupted;
    });
    if (live) std::cerr << kClearLine;
    return Findings(tally, plan, thresholds);
  }

  std::vector<Client> clients;
  std::shared_ptr<const Script> script;
};

// Runs a sweep, and prints a line for each level. Returns the report of the best level, or of the
// last if none passed.
Report RunSweep(const Load& load, const LoadFlags& flags, std::ostream& log) {
  LoadPlan plan = flags.plan;
  Thresholds each = flags.thresholds;
  // --min-rate is checked only at the end, since a lower level would not cure a rate that is too
  // low.
  each.least_rate.reset();
  const bool rate = plan.mode == LoadMode::kRate;
  Sweep sweep(plan.level, rate ? kMaxRate : kMaxSequences, /*whole=*/!rate);
  Report chosen;
  Report trials = Report::array();
  while (const std::optional<double> level = sweep.next()) {
    plan.level = *level;
    Report found = load.Run(plan, each);
    Report& trial = trials.emplace_back();
    for (const char* key :
         {"mode", "level", "offered_rate", "achieved_rate", "sent", "errors", "latency_ms",
          "frames", "listeners", "interrupted", "warnings", "failures"}) {
      if (found.contains(key)) trial[key] = found[key];
    }
    log << SweepTrialText(trial, trials.size() == 1) << std::flush;
    const bool passed = found["failures"].empty() && !interrupted;
    const bool wrong = found["wrong"] > 0;
    if (passed || wrong || !sweep.best()) chosen = std::move(found);
    if (wrong || interrupted) break;
    sweep.Record(passed);
  }
  log << "\n";
  for (const Report& trial : trials) {
    if (trial["failures"].empty() || trial["warnings"].empty() || trial["level"] <= chosen["level"])
      continue;
    chosen["warnings"].push_back("at a level that failed, " +
                                 trial["warnings"][0].get<std::string>());
    break;
  }
  const auto or_null = [](std::optional<double> value) {
    return value ? Report(*value) : Report();
  };
  chosen["interrupted"] = interrupted.load();
  chosen["sweep"] = {{"best", or_null(sweep.best())},
                     {"max_p99_ms", or_null(each.p99_ms)},
                     {"max_first_audio_ms", or_null(each.first_audio_ms)},
                     {"max_underruns", or_null(each.underruns)},
                     {"steps", trials}};
  if (const auto failure = RateFailure(chosen, flags.thresholds))
    chosen["failures"].push_back(*failure);
  return chosen;
}

absl::Status CheckReportFiles(const LoadFlags& flags) {
  if (flags.html_file == "-") return Invalid("--html: got -, expected a file");
  std::error_code ignored;
  const auto real = [&](const std::string& path) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  if (!flags.json_file.empty() && !flags.html_file.empty() &&
      real(flags.json_file) == real(flags.html_file))
    return Invalid("--html: ", flags.html_file, " is the --json file too");
  if (!flags.json_file.empty() && flags.json_file != "-")
    LANEWISE_RETURN_IF_ERROR(CheckReplaceable(flags.json_file));
  return flags.html_file.empty() ? absl::OkStatus() : CheckReplaceable(flags.html_file);
}

// Connects, and settles whatever in the flags depends on the model.
absl::StatusOr<Load> PrepareLoad(const ConnectFlags& servers, LoadFlags& flags) {
  // A busy server may take as long over a sentence as its listener does.
  constexpr std::chrono::seconds kSentenceTimeout(60);
  Load load;
  for (int i = 0; i < flags.plan.connections; ++i) {
    LANEWISE_ASSIGN_OR_RETURN(Client client, Connect(servers, servers.target()));
    load.clients.push_back(std::move(client));
  }
  LANEWISE_ASSIGN_OR_RETURN(v1::ModelInfo model,
                            LookUpModel(load.clients[0], flags.script.call.model));
  LANEWISE_RETURN_IF_ERROR(ChooseListeners(model, flags));
  flags.FailOnErrorsIfChecked();
  const Thresholds& limits = flags.thresholds;
  if (flags.sweep && !limits.p99_ms && !limits.p50_ms && !limits.late_percent && !limits.underruns)
    return Invalid("--sweep: needs a bound, such as --max-p99 20");
  for (Client& client : load.clients) {
    if (flags.plan.mode == LoadMode::kVoiceListeners && !flags.given.contains("--timeout"))
      client = client.WithTimeout(kSentenceTimeout);
    // Connecting is no part of any call's latency.
    LANEWISE_RETURN_IF_ERROR(client.ListModels().status());
  }
  LANEWISE_ASSIGN_OR_RETURN(Script script,
                            Script::Prepare(load.clients[0], model, flags.script, flags.plan));
  LANEWISE_RETURN_IF_ERROR(TimeListeners(script, flags.plan));
  load.script = std::make_shared<const Script>(std::move(script));
  return load;
}

// A failure to save one file does not cost the other.
absl::Status Publish(const Report& report, const LoadFlags& flags) {
  absl::Status status;
  const bool printed = flags.json_file == "-";
  if (!printed && !flags.json_file.empty())
    status.Update(ReplaceFile(flags.json_file, {JsonText(report)}));
  if (!flags.html_file.empty()) status.Update(ReplaceFile(flags.html_file, {ReportPage(report)}));
  std::cout << (printed ? JsonText(report) : SummaryText(report)) << std::flush;
  return status;
}

}  // namespace

absl::StatusOr<LoadVerdict> LoadCommand(const ConnectFlags& servers, LoadFlags flags) {
  LANEWISE_RETURN_IF_ERROR(CheckReportFiles(flags));
  LANEWISE_ASSIGN_OR_RETURN(const Load load, PrepareLoad(servers, flags));

  KeepFreedMemory();
  CatchInterrupts();
  Report report = load.script->description();
  report["target"] = servers.target();
  report.update(flags.sweep ? RunSweep(load, flags, flags.json_file == "-" ? std::cerr : std::cout)
                            : load.Run(flags.plan, flags.thresholds));
  const size_t listed = ReplicasOf(servers.target()).value_or(std::vector<Replica>()).size();
  if (const size_t heard = report["servers"].size(); heard > 0 && heard < listed) {
    report["warnings"].push_back(
        absl::StrFormat("only %d of the target's %d addresses answered", heard, listed));
  }
  LANEWISE_RETURN_IF_ERROR(Publish(report, flags));
  if (report["interrupted"]) return LoadVerdict::kInterrupted;
  if (report["failures"].empty()) return LoadVerdict::kPassed;
  std::cerr << "lanewise: " << Printable(report["failures"][0].get<std::string>()) << "\n";
  return LoadVerdict::kFailed;
}

}  // namespace lanewise
