// One utterance as its listener hears it.
#pragma once

#include <optional>

#include "client/load/tally.h"

namespace lanewise {

// Playing starts `buffer` after the first audio has come. If it runs out before more comes, that is
// an underrun: the listener hears silence until then, and goes on from there.
//
// In its methods, `due` is when the call that brings the audio was due.
class Playback {
 public:
  explicit Playback(LoadClock::duration buffer = {}) : buffer_(buffer) {}

  // `seconds` of audio came at `now`.
  void Hear(LoadClock::time_point due, LoadClock::time_point now, double seconds, Tally& tally);

  // The audio that was awaited will never be heard. The wait so far counts, or a stall could hide
  // in the errors.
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
