#include "server/schedule/timings.h"

#include <algorithm>
#include <cmath>

namespace lanewise {
namespace {

using Seconds = std::chrono::duration<double>;

// After this long, a new measurement replaces a figure rather than nudging it.
constexpr std::chrono::seconds kStale(1);
constexpr std::chrono::minutes kForgotten(1);

double AtLeastOne(int64_t work) { return static_cast<double>(std::max<int64_t>(work, 1)); }
int SizeOf(int64_t work) { return static_cast<int>(4 * std::log2(AtLeastOne(work))); }

}  // namespace

Clock::duration Timings::PassTime(int64_t work) const {
  if (by_size_.empty()) return {};
  const int size = SizeOf(work);
  const auto above = by_size_.lower_bound(size);
  double seconds = 0;
  if (above == by_size_.end()) {
    seconds = by_size_.rbegin()->second.seconds;
  } else if (above->first == size) {
    seconds = above->second.seconds;
  } else {
    const Figure low = above == by_size_.begin() ? Figure{} : std::prev(above)->second;
    const Figure& high = above->second;
    seconds = std::lerp(low.seconds, high.seconds,
                        (AtLeastOne(work) - low.work) / (high.work - low.work));
  }
  return std::chrono::duration_cast<Clock::duration>(Seconds(seconds));
}

Clock::duration Timings::LongestPassTime(int64_t work) const {
  constexpr std::chrono::hours kForEver(24);
  if (by_size_.empty()) return kForEver;
  const double beyond = std::max(AtLeastOne(work) / by_size_.rbegin()->second.work, 1.0);
  return std::chrono::duration_cast<Clock::duration>(
      std::min<Seconds>(PassTime(work) * beyond, kForEver));
}

void Timings::AddPass(int64_t work, Clock::duration took, Clock::time_point now) {
  constexpr double kWeightOfNew = 0.2;
  constexpr double kMostJump = 3;  // One stall of the machine must not count for much.
  if (now - last_pruned_ > kStale) {
    last_pruned_ = now;
    std::erase_if(by_size_,
                  [&](const auto& each) { return now - each.second.measured > kForgotten; });
  }
  const double seconds = Seconds(took).count();
  Figure& figure = by_size_[SizeOf(work)];
  // A busy machine makes a pass slower and never faster, so a much faster one is believed at once.
  if (figure.seconds == 0 || seconds < figure.seconds / 2 ||
      (seconds < figure.seconds && now - took - figure.measured > kStale)) {
    figure.seconds = seconds;
  } else {
    figure.seconds =
        std::lerp(figure.seconds, std::min(seconds, kMostJump * figure.seconds), kWeightOfNew);
  }
  figure.work = AtLeastOne(work);
  figure.measured = now;
}

bool Timings::MayTry(int64_t work, Clock::time_point now) {
  const auto figure = by_size_.find(SizeOf(work));
  if (now - last_try_ < kStale ||
      (figure != by_size_.end() && now - figure->second.measured < kStale))
    return false;
  last_try_ = now;
  return true;
}

}  // namespace lanewise
