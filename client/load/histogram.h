// An HdrHistogram of microseconds: Gil Tene's bucket layout and its V2 encoding, so that the
// standard tools can read and merge reports. Debian 12 has no C or C++ library for it.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace lanewise {

// Memory grows with the logarithm of the largest value, and not with the count.
class Histogram {
 public:
  static constexpr int64_t kLargest = 1'000'000'000'000;

  // Values keep this many significant decimal digits.
  explicit Histogram(int digits = 3);

  // Clamped to [0, kLargest].
  void Record(int64_t microseconds);
  void Record(std::chrono::nanoseconds time) { Record((time.count() + 500) / 1000); }
  // `other` has the same digits.
  void Add(const Histogram& other);

  int64_t count() const { return count_; }
  int64_t max() const { return max_; }
  // Mean and Percentile need at least one recorded value.
  double Mean() const { return sum_ / static_cast<double>(count_); }
  // The least that `percent` of the values do not exceed, rounded up within its bucket.
  int64_t Percentile(double percent) const;

  // Compressed, and in base 64.
  std::string Encode() const;

 private:
  int digits_;
  int half_bits_;  // Each power of two has 2^half_bits_ buckets.
  std::vector<int64_t> counts_;
  int64_t count_ = 0;
  int64_t max_ = 0;
  double sum_ = 0;
};

}  // namespace lanewise
