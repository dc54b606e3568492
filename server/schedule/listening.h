// When the next part of a call is wanted, if its parts are audio that is played as it comes.
#pragma once

#include <cstdint>

#include "server/models/model.h"
#include "server/schedule/timings.h"

namespace lanewise {

class Listening {
 public:
  // `part` took that long to make.
  void Add(const Model& model, const Tensor& part, Clock::duration took, Clock::time_point now);

  Clock::duration next_part_time() const { return next_part_time_; }
  // Early enough that the part is ready, with time to spare, before the audio runs out. A listener
  // who has almost none goes before callers who have only just come.
  Clock::time_point NextDue(Clock::time_point now) const;

 private:
  int64_t samples_ = 0;
  Clock::time_point audio_ends_;
  Clock::duration next_part_time_ = {};
};

}  // namespace lanewise
