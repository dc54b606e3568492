// The roofline: the least time that some work can take on this machine. Benchmarks time a read of
// as many bytes as the work reads, and as many multiply-adds as it does, and take the longer.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// A buffer that has been written once, so that real pages stand behind it.
absl::StatusOr<AlignedBuffer> BufferToRead(int64_t size);

// These share the work between the pool's threads.
void ReadAtPeak(const AlignedBuffer& buffer, Isa isa, ThreadPool& pool);
// Does about `count` multiply-adds: of int8 values with `in_bytes`, and otherwise of f32.
void MultiplyAtPeak(int64_t count, bool in_bytes, Isa isa, ThreadPool& pool);

}  // namespace lanewise
