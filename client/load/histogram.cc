#include "client/load/histogram.h"

#include <zlib.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/escaping.h"

namespace lanewise {
namespace {

int BitWidth(int64_t value) { return 64 - std::countl_zero(static_cast<uint64_t>(value)); }

void AppendBigEndian(uint64_t value, int bytes, std::string& out) {
  for (int i = bytes - 1; i >= 0; --i) out += static_cast<char>(value >> (8 * i));
}

void AppendZigZag(int64_t value, std::string& out) {
  uint64_t rest = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
  for (; rest >= 0x80; rest >>= 7) out += static_cast<char>(rest | 0x80);
  out += static_cast<char>(rest);
}

}  // namespace

Histogram::Histogram(int digits)
    : digits_(digits), half_bits_(BitWidth(std::llround(2 * std::pow(10, digits)) - 1) - 1) {}

void Histogram::Record(int64_t microseconds) {
  const int64_t value = std::clamp<int64_t>(microseconds, 0, kLargest);
  const int shift = std::max(BitWidth(value) - half_bits_ - 1, 0);
  const size_t index = (int64_t{shift} << half_bits_) + (value >> shift);
  if (index >= counts_.size()) counts_.resize(index + 1);
  ++counts_[index];
  ++count_;
  max_ = std::max(max_, value);
  sum_ += static_cast<double>(value);
}

void Histogram::Add(const Histogram& other) {
  counts_.resize(std::max(counts_.size(), other.counts_.size()));
  for (size_t i = 0; i < other.counts_.size(); ++i) counts_[i] += other.counts_[i];
  count_ += other.count_;
  max_ = std::max(max_, other.max_);
  sum_ += other.sum_;
}

int64_t Histogram::Percentile(double percent) const {
  // The nudge keeps 99.9% of 1000 from rounding up to the last value.
  const double rank = std::max(1.0, std::ceil(percent / 100 * static_cast<double>(count_) - 1e-6));
  int64_t seen = 0;
  for (int64_t index = 0; index < std::ssize(counts_); ++index) {
    seen += counts_[index];
    if (static_cast<double>(seen) < rank) continue;
    const int64_t shift = std::max<int64_t>((index >> half_bits_) - 1, 0);
    return std::min(((index - (shift << half_bits_) + 1) << shift) - 1, max_);
  }
  return max_;
}

std::string Histogram::Encode() const {
  constexpr uint32_t kPlainCookie = 0x1c849313;
  constexpr uint32_t kCompressedCookie = 0x1c849314;
  std::string counts;  // A run of zeros is written as its length, negated.
  for (auto at = counts_.begin(); at != counts_.end();) {
    const auto next = std::find_if(at, counts_.end(), [](int64_t count) { return count != 0; });
    const bool run = next - at > 1;
    AppendZigZag(run ? at - next : *at, counts);
    at = run ? next : at + 1;
  }
  std::string plain;
  AppendBigEndian(kPlainCookie, 4, plain);
  AppendBigEndian(counts.size(), 4, plain);
  AppendBigEndian(0, 4, plain);  // The offset of the indices.
  AppendBigEndian(digits_, 4, plain);
  AppendBigEndian(1, 8, plain);  // The least value that it tells from 0.
  AppendBigEndian(kLargest, 8, plain);
  AppendBigEndian(std::bit_cast<uint64_t>(1.0), 8, plain);  // The scale of the values.
  plain += counts;

  uLongf size = compressBound(plain.size());
  std::string deflated(size, '\0');
  compress(reinterpret_cast<Bytef*>(deflated.data()), &size,
           reinterpret_cast<const Bytef*>(plain.data()), plain.size());
  std::string whole;
  AppendBigEndian(kCompressedCookie, 4, whole);
  AppendBigEndian(size, 4, whole);
  return absl::Base64Escape(whole.append(deflated, 0, size));
}

}  // namespace lanewise
