// The search for the highest level of load that passes.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>

namespace lanewise {

// Doubles or halves until one level has passed and a higher one failed, and then bisects to 5%.
class Sweep {
 public:
  // If `whole`, levels are whole numbers.
  Sweep(double first, double most, bool whole) : next_(first), most_(most), whole_(whole) {}

  // Nothing once the search is over.
  std::optional<double> next() const { return next_; }
  // Records whether the level from next() passed, and chooses the level after it.
  void Record(bool passed);

  std::optional<double> best() const { return best_; }

 private:
  std::optional<double> next_;
  double most_;
  bool whole_;
  std::optional<double> best_;
  std::optional<double> lowest_failed_;
  int halvings_ = 0;
};

inline void Sweep::Record(bool passed) {
  constexpr double kPrecision = 1.05;
  constexpr int kMostHalvings = 10;
  (passed ? best_ : lowest_failed_) = next_;
  const double low = best_.value_or(0);
  double level = lowest_failed_ ? (low + *lowest_failed_) / 2 : std::min(2 * low, most_);
  if (whole_ || level >= 100) level = std::floor(level);
  const bool close = lowest_failed_ && *lowest_failed_ <= kPrecision * low;
  const bool hopeless = !best_ && (level < 1 || ++halvings_ > kMostHalvings);
  next_ = close || hopeless || level <= low ? std::nullopt : std::optional(level);
}

}  // namespace lanewise
