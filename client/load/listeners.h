// Loads whose callers are listeners: how their flags are filled in, and what each of them hears.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "client/load/command.h"
#include "client/load/script.h"
#include "client/load/tally.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

// Decides whether the load has listeners, which it has if --streams is used with a voice or a
// codec. It also adds the properties of any --voice-config to the model's own, and refuses the
// flags that mean nothing for this model. Call it before the script is made.
absl::Status ChooseListeners(v1::ModelInfo& model, LoadFlags& flags);

// Fills in the listeners' timing from the script, which knows how much audio a call makes.
absl::Status TimeListeners(const Script& script, LoadPlan& plan);

// Playing starts `buffer` after the first audio has come. If it runs out before more comes, that is
// an underrun: the listener hears silence until then, and goes on from there.
//
// In its methods, `due` is when the call that brings the audio was due.
class Playback {
 public:
  explicit Playback(LoadClock::duration buffer = {}) : buffer_(buffer) {}

  // `seconds` of audio came at `now`.
  void Hear(LoadClock::time_point due, LoadClock::time_point now, double seconds, Tally& tally);

  // Records that the awaited audio will never come. The wait so far still counts, or a stall could
  // hide among the errors.
  void GiveUp(LoadClock::time_point due, LoadClock::time_point now, Tally& tally) const {
    CountWait(due, now, tally);
  }

  double seconds() const { return seconds_; }  // Of all the audio so far.

 private:
  void CountWait(LoadClock::time_point due, LoadClock::time_point now, Tally& tally) const;

  LoadClock::duration buffer_;
  double seconds_ = 0;
  std::optional<LoadClock::time_point> runs_out_;  // Nothing until the first audio.
};

}  // namespace lanewise
