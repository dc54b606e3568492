// `lanewise load`, and what it is asked to do.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/call_input.h"
#include "client/cli/connect.h"

namespace lanewise {

enum class LoadMode {
  kRate,     // Calls start on a schedule, whatever comes back.
  kCallers,  // Each caller starts a call when its last one ends.
  kSpeech,   // Each stream owes a frame of dependent calls every period.
  // --streams uses these two in place of kSpeech when the model is a voice or a codec.
  kVoiceListeners,
  kCodecListeners,
};

struct LoadPlan {
  bool has_listeners() const {
    return mode == LoadMode::kVoiceListeners || mode == LoadMode::kCodecListeners;
  }
  double chunk_rate() const { return frame_rate / static_cast<double>(chunk_frames); }
  double SecondsOf(const Tensor& audio) const {
    return audio.shape.empty() ? 0 : static_cast<double>(audio.shape.back()) / sample_rate;
  }

  LoadMode mode = LoadMode::kCallers;
  double level = 1;  // Calls a second, callers, speech streams or listeners. A sweep varies it.
  bool poisson = false;
  double frame_rate = 12.5;
  int calls_per_frame = 1;
  bool streaming = false;
  double warmup_seconds = 0;
  double seconds = 10;
  int connections = 1;
  int max_in_flight = 4096;  // For --rate. The default is the server's own limit for a connection.
  uint64_t seed = 0;

  // For listeners. ChooseListeners and TimeListeners fill in whatever no flag has set.
  double sample_rate = 0;
  std::optional<double> buffer_ms;  // From the first audio until it starts to play.
  double sentence_seconds = 0;      // Roughly the mean length of a voice's sentences.
  int64_t chunk_frames = 1;         // In each call to a codec.
};

struct ScriptFlags {
  InputFlags call;
  std::vector<std::string> shapes;          // [NAME=]1x1024, for inputs that are made up.
  std::string sentences;                    // A file, for a voice.
  std::optional<int64_t> utterance_frames;  // For a codec's listeners.
  bool one_head = false;
  bool verify = false;
  std::vector<std::string> expected;  // [NAME=]FILE. Implies `verify`.
};

struct Thresholds {
  std::optional<double> p50_ms;
  std::optional<double> p99_ms;
  std::optional<double> error_percent;
  std::optional<double> late_percent;
  std::optional<double> least_rate;
  std::optional<double> first_audio_ms;  // At p99.
  std::optional<double> underruns;
};

struct LoadFlags {
  // If anything is checked, --max-errors defaults to 0. Otherwise a check could pass only because
  // most calls failed.
  void FailOnErrorsIfChecked() {
    Thresholds& limits = thresholds;
    const bool checked = limits.p50_ms || limits.p99_ms || limits.late_percent ||
                         limits.least_rate || limits.first_audio_ms || limits.underruns ||
                         script.verify || !script.expected.empty();
    if (checked && !limits.error_percent) limits.error_percent = 0;
  }

  LoadPlan plan;
  ScriptFlags script;
  Thresholds thresholds;
  bool sweep = false;
  std::string json_file;  // "-" prints it in place of the summary.
  std::string html_file;
  std::string voice_config;     // A file, in place of the server's.
  std::set<std::string> given;  // The flags on the command line, such as "--rate".
};

inline constexpr double kMaxRate = 1e7;
inline constexpr double kMaxSequences = 65536;  // Callers or speech streams.

enum class LoadVerdict { kPassed, kFailed, kInterrupted };

// An error means that the load could not be run, or its report not saved.
absl::StatusOr<LoadVerdict> LoadCommand(const ConnectFlags& servers, LoadFlags flags);

}  // namespace lanewise
