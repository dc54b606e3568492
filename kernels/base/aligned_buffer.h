// Cache-line-aligned memory, in which packed weights and kernels' scratch arrays live.
// runtime/scratch.h lends such buffers out, so that calls can reuse them.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/base/sizes.h"

namespace lanewise {

inline constexpr int64_t kCacheLine = 64;

// Zero-filled and aligned to a cache line. A large buffer is mapped on its own, so that freeing it
// returns it to the system, and asks for huge pages, which make streaming through it faster.
class AlignedBuffer {
 public:
  AlignedBuffer() = default;

  // Fails with RESOURCE_EXHAUSTED when the system refuses the memory.
  static absl::StatusOr<AlignedBuffer> Allocate(int64_t size);

  // The total size of the process's large buffers, whether or not their pages have been touched.
  static int64_t MappedBytes();
  // Installs a check for a host program that must stay within a memory limit. `check` is called for
  // each new large buffer, after MappedBytes has counted it. An error from it fails the allocation.
  static void SetCheck(absl::Status (*check)());

  template <typename T>
  T* as() const {
    return static_cast<T*>(memory_.get());
  }
  int64_t size() const { return memory_ ? memory_.get_deleter().size : 0; }

 private:
  struct Release {
    int64_t size;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Release> memory_;
};

// Cuts one buffer into cache-line-aligned arrays. To learn how large the buffer must be, make the
// same calls of Take on a Carver with a null base, and read used().
class Carver {
 public:
  explicit Carver(char* base) : base_(base) {}

  template <typename T>
  T* Take(size_t count) {
    T* array = base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + used_);
    used_ += RoundUp(static_cast<int64_t>(count * sizeof(T)), kCacheLine);
    return array;
  }
  int64_t used() const { return used_; }

 private:
  char* base_;
  int64_t used_ = 0;
};

// The size of buffer that `Arrays` needs. That is a struct whose constructor takes `arguments` and
// then a Carver, from which it takes its arrays.
template <typename Arrays, typename... Arguments>
int64_t CarvedBytes(const Arguments&... arguments) {
  Carver size(nullptr);
  const Arrays measured(arguments..., size);
  return size.used();
}

}  // namespace lanewise
