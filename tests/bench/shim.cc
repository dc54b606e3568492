// Set-up and rooflines.
#include "tests/bench/shim.h"

#include <cstring>

#include "absl/synchronization/mutex.h"
#include "client/client.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/isa/dispatch.h"
#include "tests/bench/probes.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(ProbeKernels)

extern "C" {

Bench* OpenBench(const char* isa, int64_t threads) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return new Bench{OrDie(ChooseIsa(isa)), ThreadPool(threads)};
}

const char* BenchIsa(const Bench* bench) { return IsaName(bench->isa); }

Client* OpenClient(const char* target) { return new Client(target); }
void CloseClient(Client* client) { delete client; }

// Written once, so that its pages are real.
AlignedBuffer* OpenBuffer(int64_t size) {
  auto* buffer = new AlignedBuffer(OrDie(AlignedBuffer::Allocate(size)));
  std::memset(buffer->as<char>(), 0, size);
  return buffer;
}
void CloseBuffer(AlignedBuffer* buffer) { delete buffer; }

void ReadBuffer(Bench* bench, const AlignedBuffer* buffer) {
  const int64_t share = buffer->size() / bench->pool.threads() / kCacheLine * kCacheLine;
  bench->pool.ParallelFor(bench->pool.threads(), [&](int64_t i) {
    ProbeKernelsFor(bench->isa).read(buffer->as<char>() + i * share, share);
  });
}

// Does about `count` multiply-adds, shared between the threads.
void Multiply(Bench* bench, int64_t bytes, int64_t count) {
  const ProbeKernels& probes = ProbeKernelsFor(bench->isa);
  const auto multiply = bytes != 0 ? probes.multiply_bytes : probes.multiply_floats;
  const int64_t rounds = count / multiply(1) / bench->pool.threads();
  bench->pool.ParallelFor(bench->pool.threads(), [&](int64_t) { multiply(rounds); });
}

}  // extern "C"

}  // namespace lanewise
