#include "client/load/playback.h"

#include <algorithm>

namespace lanewise {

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
