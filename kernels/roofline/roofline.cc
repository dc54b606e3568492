#include "kernels/roofline/roofline.h"

#include <cstring>

#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/roofline/probes.h"

namespace lanewise {

LANEWISE_DEFINE_BYTE_DOT_DISPATCH(ProbeKernels)

absl::StatusOr<AlignedBuffer> BufferToRead(int64_t size) {
  LANEWISE_ASSIGN_OR_RETURN(AlignedBuffer buffer, AlignedBuffer::Allocate(size));
  std::memset(buffer.as<char>(), 0, size);
  return buffer;
}

void ReadAtPeak(const AlignedBuffer& buffer, Isa isa, ThreadPool& pool) {
  const int64_t share = buffer.size() / pool.threads() / kCacheLine * kCacheLine;
  pool.ParallelFor(pool.threads(), [&](int64_t i) {
    ProbeKernelsFor(isa).read(buffer.as<char>() + i * share, share);
  });
}

void MultiplyAtPeak(int64_t count, bool in_bytes, Isa isa, ThreadPool& pool) {
  const ProbeKernels& probes = ProbeKernelsFor(isa);
  const auto multiply = in_bytes ? probes.multiply_bytes : probes.multiply_floats;
  const int64_t rounds = count / multiply(1) / pool.threads();
  pool.ParallelFor(pool.threads(), [&](int64_t) { multiply(rounds); });
}

}  // namespace lanewise
