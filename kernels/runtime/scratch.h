// Working memory for kernels, reused between calls so that a warm call faults no pages in.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"

namespace lanewise {

// A loan from a process-wide store. It is not thread-local because RPC threads come and go.
class Scratch {
 public:
  // The store keeps at most this much between calls.
  static constexpr int64_t kMaxIdleBytes = int64_t{64} << 20;

  // Loans from this size on are kept apart from smaller ones. Otherwise every buffer would in time
  // be replaced by a large one, and few of those can be kept.
  static constexpr int64_t kLargeBytes = int64_t{6} << 20;

  // At least `size` bytes, aligned to a cache line, with arbitrary contents. Thread-safe. A loan
  // that outlasts other calls should give `most`, so as not to keep a large buffer from them.
  static absl::StatusOr<Scratch> Borrow(int64_t size, int64_t most = kMaxIdleBytes);

  // Frees the buffers that have been idle since this was last called or, with `all`, every idle
  // one.
  static void FreeIdle(bool all);

  Scratch(Scratch&&) = default;
  Scratch& operator=(Scratch&&) = delete;
  ~Scratch();

  char* data() const { return buffer_.as<char>(); }

 private:
  explicit Scratch(AlignedBuffer buffer) : buffer_(std::move(buffer)) {}

  AlignedBuffer buffer_;
};

}  // namespace lanewise
