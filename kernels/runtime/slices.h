// Cuts long work into slices of a few milliseconds. Between slices the call's Supervisor
// (base/limits.h) may cancel it or run other work, so that a long call cannot hold up short ones.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/base/limits.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// The work that one thread does in a slice, which takes a few milliseconds.
inline constexpr int64_t kSliceMultiplyAdds = int64_t{1} << 27;

// Reading a byte from memory takes about as long as this many multiply-adds.
inline constexpr int64_t kMultiplyAddsPerByte = 4;

struct SlicedLoop {
  int64_t count;
  int64_t grain;          // As for ThreadPool::TryForRanges.
  int64_t multiply_adds;  // The work of one item, or the multiply-adds that would take as long.
};

// Runs an op's outermost loop as ThreadPool::TryForRanges does, but in slices. With no supervisor,
// the whole loop is one slice.
absl::Status RunInSlices(const SlicedLoop& loop, ThreadPool& pool, Supervisor* supervisor,
                         absl::FunctionRef<absl::Status(int64_t, int64_t)> body);

}  // namespace lanewise
