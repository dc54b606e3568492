#include "client/load/listeners.h"

#include <algorithm>

#include "client/load/made_inputs.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/models/onnx/model.h"

namespace lanewise {
namespace {

// A server can avoid underruns by starting ever later, so a sweep needs a bound on that too.
constexpr double kSweepFirstAudioMs = 500;
constexpr double kFirstSweptListeners = 4;

absl::Status RefuseFlagsThatDoNotApply(const v1::ModelInfo& model, const LoadFlags& flags) {
  const bool voice = flags.plan.mode == LoadMode::kVoiceListeners;
  const bool codec = flags.plan.mode == LoadMode::kCodecListeners;
  const std::string listeners = "needs listeners: --streams, with a codec or a voice's config";
  const std::string subject = Quote(model.name()) + " is a " + model.op() + " model, expected ";
  const struct {
    const char* flag;
    bool applies;
    std::string problem;
  } rules[] = {
      {"--voice-config", model.op() == "graph", subject + "a graph"},
      {"--sample-rate", model.op() == "graph", subject + "a graph"},
      {"--utterance-frames", codec, "needs a codec, and --streams"},
      {"--buffer", voice || codec, listeners},
      {"--max-underruns", voice || codec, listeners},
      {"--max-first-audio", voice || codec, listeners},
      {"--frame-rate", !voice, "a voice's listeners ask for sentences, not frames"},
      {"--calls-per-frame", !voice && !codec, "listeners make one call for a sentence or a chunk"},
      {"--param", !codec, "a codec's listeners send no parameters but their sequences'"},
  };
  for (const auto& [flag, applies, problem] : rules) {
    if (!applies && flags.given.contains(flag)) return Invalid(flag, ": ", problem);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ChooseListeners(v1::ModelInfo& model, LoadFlags& flags) {
  if (!flags.voice_config.empty() && model.op() == "graph") {
    LANEWISE_ASSIGN_OR_RETURN(
        const auto properties,
        InContext("--voice-config: " + flags.voice_config, ReadVoiceConfig(flags.voice_config)));
    for (const auto& [key, value] : properties) (*model.mutable_properties())[key] = value;
  }
  LoadPlan& plan = flags.plan;
  const bool codec = model.op() == "codec";
  if (plan.sample_rate == 0) plan.sample_rate = NumberProperty(model, "sample_rate").value_or(0);
  const bool level_unsaid = !flags.given.contains("--rate") && !flags.given.contains("--callers") &&
                            !flags.given.contains("--streams");
  if (plan.sample_rate > 0 && (codec || model.op() == "graph") &&
      (plan.mode == LoadMode::kSpeech || (flags.sweep && level_unsaid))) {
    plan.mode = codec ? LoadMode::kCodecListeners : LoadMode::kVoiceListeners;
  }
  LANEWISE_RETURN_IF_ERROR(RefuseFlagsThatDoNotApply(model, flags));
  if (!plan.has_listeners()) return absl::OkStatus();

  plan.streaming = true;
  if (level_unsaid) plan.level = kFirstSweptListeners;
  if (codec) {
    const double frame_samples = NumberProperty(model, "frame_samples").value_or(0);
    if (!(frame_samples > 0)) return Invalid("the server lists no frame_samples for the codec");
    // At another frame rate than its own, the audio plays faster or slower to match.
    if (!flags.given.contains("--frame-rate")) plan.frame_rate = plan.sample_rate / frame_samples;
    plan.sample_rate = plan.frame_rate * frame_samples;
  }
  Thresholds& limits = flags.thresholds;
  if (flags.sweep && !limits.underruns && !limits.late_percent) limits.underruns = 0;
  if (flags.sweep && !limits.first_audio_ms) limits.first_audio_ms = kSweepFirstAudioMs;
  return absl::OkStatus();
}

absl::Status TimeListeners(const Script& script, LoadPlan& plan) {
  if (plan.mode == LoadMode::kVoiceListeners) {
    plan.sentence_seconds = script.usual_samples() / plan.sample_rate;
    if (!(plan.sentence_seconds > 0)) return Invalid("the voice's first output has no samples");
    // Each of a voice's parts is longer than the last, so its player needs no buffer.
    plan.buffer_ms = plan.buffer_ms.value_or(0);
  } else if (plan.mode == LoadMode::kCodecListeners) {
    plan.chunk_frames = script.CodesAt(0).shape.back();
    // With no buffer, any chunk that took longer than the first would be an underrun.
    plan.buffer_ms = plan.buffer_ms.value_or(1e3 / plan.chunk_rate());
  }
  return absl::OkStatus();
}

void Playback::Hear(LoadClock::time_point due, LoadClock::time_point now, double seconds,
                    Tally& tally) {
  // A last part may be empty, and then nobody was waiting for it.
  if (seconds <= 0) return;
  CountWait(due, now, tally);
  runs_out_ = (runs_out_ ? std::max(*runs_out_, now) : now + buffer_) + Duration(seconds);
  seconds_ += seconds;
  if (tally.Measures(due)) tally.audio_seconds += seconds;
}

void Playback::CountWait(LoadClock::time_point due, LoadClock::time_point now, Tally& tally) const {
  if (!tally.Measures(due)) return;
  ++tally.parts;
  if (!runs_out_) {
    tally.first_audio.Record(now - due);
  } else if (now > *runs_out_) {
    tally.AddUnderrun(*runs_out_, now);
  }
}

}  // namespace lanewise
