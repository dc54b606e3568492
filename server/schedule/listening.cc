#include "server/schedule/listening.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "kernels/graph/parts.h"

namespace lanewise {
namespace {

constexpr std::chrono::milliseconds kLeastAudio(500);

// For a model that lists no sample rate, the highest that voices have is the safe guess.
double SampleRateOf(const Model& model) {
  constexpr double kHighestRate = 48000;
  const auto& properties = model.description().properties;
  const auto own = properties.find("sample_rate");
  double rate = 0;
  return own != properties.end() && absl::SimpleAtod(own->second, &rate) && rate >= 1
             ? rate
             : kHighestRate;
}

}  // namespace

void Listening::Add(const Model& model, const Tensor& part, Clock::duration took,
                    Clock::time_point now) {
  using std::chrono::duration_cast;
  const auto length = static_cast<double>(std::max<int64_t>(part.shape.back(), 1));
  samples_ += part.shape.back();
  audio_ends_ =
      std::max(audio_ends_, now) +
      duration_cast<Clock::duration>(std::chrono::duration<double>(length / SampleRateOf(model)));
  const int64_t next =
      graph::EndOfPart(samples_, std::numeric_limits<int64_t>::max(), 1) - samples_;
  // The next part may be shorter than `next` if the output has many channels. In any case it is at
  // most this many times the last.
  constexpr double kMostGrowth = 5;
  next_part_time_ = duration_cast<Clock::duration>(
      took * std::min(static_cast<double>(next) / length, kMostGrowth));
}

Clock::time_point Listening::NextDue(Clock::time_point now) const {
  // The part's time counts twice, since calls that run between its slices may double it.
  return std::max(audio_ends_ - 2 * next_part_time_, now) - kLeastAudio;
}

}  // namespace lanewise
