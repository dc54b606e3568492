// The part of the C interface that opens benchmarks and clients, and runs the roofline probes.
#include "tests/bench/shim.h"

#include "absl/synchronization/mutex.h"
#include "client/client.h"
#include "kernels/roofline/roofline.h"

namespace lanewise {

extern "C" {

Bench* OpenBench(const char* isa, int64_t threads) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return new Bench{OrDie(ChooseIsa(isa)), ThreadPool(threads)};
}

const char* BenchIsa(const Bench* bench) { return IsaName(bench->isa); }

Client* OpenClient(const char* target) { return new Client(target); }
void CloseClient(Client* client) { delete client; }

AlignedBuffer* OpenBuffer(int64_t size) { return new AlignedBuffer(OrDie(BufferToRead(size))); }
void CloseBuffer(AlignedBuffer* buffer) { delete buffer; }

void ReadBuffer(Bench* bench, const AlignedBuffer* buffer) {
  ReadAtPeak(*buffer, bench->isa, bench->pool);
}

void Multiply(Bench* bench, int64_t bytes, int64_t count) {
  MultiplyAtPeak(count, bytes != 0, bench->isa, bench->pool);
}

}  // extern "C"

}  // namespace lanewise
