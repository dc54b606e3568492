// Working memory for kernels. Buffers are kept between calls, because fresh memory costs a page
// fault for each page that is touched.
#pragma once

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"

namespace lanewise {

// A buffer on loan from a process-wide store, to which it returns when this is destroyed. The store
// is not thread-local because RPC threads come and go.
class Scratch {
 public:
  // The store keeps at most this much between calls.
  static constexpr int64_t kMaxIdleBytes = int64_t{64} << 20;

  // Loans from this size on are kept apart from smaller ones. Otherwise every buffer would in time
  // be replaced by a large one, and few of those can be kept.
  static constexpr int64_t kLargeBytes = int64_t{6} << 20;

  // Borrows at least `size` bytes, aligned to a cache line, with arbitrary contents. Thread-safe.
  // No idle buffer larger than `most` is used: set it for a loan that outlasts other calls, so that
  // it does not keep a large buffer from them.
  static absl::StatusOr<Scratch> Borrow(int64_t size, int64_t most = kMaxIdleBytes);

  // Frees the buffers that have been idle since the previous call of FreeIdle. With `all`, frees
  // every idle buffer.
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
