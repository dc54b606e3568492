// When the next part of a call is wanted, if its parts are audio that is played as it comes.
#pragma once

#include <cstdint>

#include "server/models/model.h"
#include "server/schedule/timings.h"

namespace lanewise {

class Listening {
 public:
  // Records a part that was finished at `now`, and that took `took` to make.
  void Add(const Model& model, const Tensor& part, Clock::duration took, Clock::time_point now);

  Clock::duration next_part_time() const { return next_part_time_; }
  // Returns when to start the next part, so that it is ready with time to spare before the audio
  // runs out. For a listener who has almost none left that is in the past, which puts the call
  // ahead of new ones.
  Clock::time_point NextDue(Clock::time_point now) const;

 private:
  int64_t samples_ = 0;
  Clock::time_point audio_ends_;
  Clock::duration next_part_time_ = {};
};

}  // namespace lanewise
