// Requests, from their bytes to their replies. The first byte picks the RPC.
#include "absl/synchronization/mutex.h"
#include "server/observe/logging.h"
#include "server/rpc/calls/answer.h"
#include "server/rpc/protocols/exchange.h"
#include "tests/fuzz/fuzzing.h"

namespace lanewise {
namespace {

struct Fixture {
  Fixture() {
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    SetUpLogging(/*json=*/false, "error");
    if (!store.Load().ok()) std::abort();
    for (const RunMethod& method : OpenInferenceMethods()) methods.push_back(method);
  }

  ModelStore store{"models.json", FuzzEngine(), kFuzzBytes};
  Scheduler scheduler{FuzzEngine(), {.memory_bytes = kFuzzBytes}};
  Tokens tokens{"", ""};
  Metrics metrics{store};
  Backend backend = {store, scheduler, tokens, metrics};
  std::vector<RunMethod> methods = LanewiseMethods();
};

void Fuzz(uint8_t choice, const grpc::Slice& request) {
  static Fixture fixture;
  const RunMethod& method = fixture.methods[choice % fixture.methods.size()];
  grpc::ByteBuffer bytes(&request, 1);
  int answers = 0;
  AnswerRequest(fixture.backend, bytes, {method.begin(), Clock::time_point::max(), nullptr},
                [&](Answer answer) {
                  const bool has_message =
                      answer.status.ok() || method.kind != RunMethod::Kind::kUnary;
                  // Clients refuse a status of more than 8 KiB.
                  if (answer.bytes.Valid() == has_message && answer.status.message().size() < 4096)
                    ++answers;
                });
  if (answers != 1 || fixture.scheduler.memory().used() != 0) std::abort();
}

}  // namespace
}  // namespace lanewise

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) lanewise::Fuzz(data[0], grpc::Slice(data + 1, size - 1));
  return 0;
}
