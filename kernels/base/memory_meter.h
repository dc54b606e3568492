// Lets a host program refuse the memory for packing weights before it is allocated. The file's size
// is no guide: a small file can ask for a great deal, through padding or a sparse shape.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/status.h"

namespace lanewise {

// While a meter exists, its `allow` is asked about each AlignedBuffer that this thread allocates,
// and about whatever else is passed to Charge.
class ScopedMemoryMeter {
 public:
  explicit ScopedMemoryMeter(std::function<absl::Status(int64_t bytes)> allow)
      : allow_(std::move(allow)), outer_(std::exchange(current, this)) {}
  ~ScopedMemoryMeter() { current = outer_; }
  ScopedMemoryMeter(const ScopedMemoryMeter&) = delete;
  ScopedMemoryMeter& operator=(const ScopedMemoryMeter&) = delete;

  static absl::Status Charge(int64_t bytes) {
    return current == nullptr ? absl::OkStatus() : current->allow_(bytes);
  }

 private:
  static inline thread_local ScopedMemoryMeter* current = nullptr;

  std::function<absl::Status(int64_t)> allow_;
  ScopedMemoryMeter* outer_;
};

}  // namespace lanewise
