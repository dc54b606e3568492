// Calls through the C++ client: one at a time, from several callers at once, and at a fixed rate.
#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "client/client.h"
#include "grpcpp/create_channel.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "proto/wire.h"
#include "tests/bench/shim.h"

namespace lanewise {
namespace {

using Clock = std::chrono::steady_clock;

struct OfferedCall {
  int64_t number;
  Clock::time_point due;
  grpc::ClientContext context = {};
  v1::HeadArgmaxResponse response = {};
  grpc::Status status = {};
};

}  // namespace

extern "C" {

// Each caller makes `calls` calls, one after another. The last output is copied if `y` is given.
void CallDense(const Client* client, const char* model, const Array* x, int64_t callers,
               int64_t calls, const Array* y) {
  const auto call = [&](const Array* keep) {
    for (int64_t i = 0; i < calls; ++i) {
      const DenseResult result = OrDie(client->Dense(model, {x->view()}));
      if (keep != nullptr) keep->Fill(result.y);
    }
  };
  std::vector<std::jthread> others(callers - 1);
  for (std::jthread& other : others) other = std::jthread(call, nullptr);
  call(y);
}

// A negative `head` means all of them, and a `top_k` of 0 means a plain argmax.
void CallHeads(const Client* client, const char* model, const Array* x, int64_t head, int64_t top_k,
               const Array* index) {
  HeadArgmaxCall input = {.x = x->view()};
  if (head >= 0) input.heads = {static_cast<int32_t>(head)};
  if (top_k > 0) input.top_k = top_k;
  index->Fill(OrDie(client->HeadArgmax(model, input)).index);
}

void CallChain(const Client* client, const char* model, const Array* x, const Array* y) {
  const ChainResult result = OrDie(client->Chain(model, {x->view()}));
  if (y != nullptr) y->Fill(result.y);
}

// The plainest asynchronous client: `callers` calls in flight on one completion queue, with none of
// them timed or checked. `count` is f64 [1], and receives the number of calls that end within one
// second.
void LoopRun(const char* target, const char* model, const Array* x, int64_t callers,
             const Array* count) {
  struct Call {
    grpc::ClientContext context;
    v1::RunResponse response;
    grpc::Status status;
  };
  v1::Lanewise::Stub stub(grpc::CreateChannel(target, grpc::InsecureChannelCredentials()));
  v1::RunRequest request;
  request.set_model(model);
  request.add_inputs()->set_name("x");
  CopyToWire(x->view(), *request.mutable_inputs(0)->mutable_tensor());
  Call first;
  if (!stub.Run(&first.context, request, &first.response).ok()) std::abort();
  grpc::CompletionQueue queue;
  const auto start = [&] {
    auto* call = new Call;
    stub.AsyncRun(&call->context, request, &queue)->Finish(&call->response, &call->status, call);
  };
  const Clock::time_point end = Clock::now() + std::chrono::seconds(1);
  for (int64_t i = 0; i < callers; ++i) start();
  void* tag = nullptr;
  for (bool ok = false; callers > 0 && queue.Next(&tag, &ok);) {
    const std::unique_ptr<Call> call(static_cast<Call*>(tag));
    if (!call->status.ok()) std::abort();
    if (Clock::now() < end) {
      ++*reinterpret_cast<double*>(count->data);
      start();
    } else {
      --callers;
    }
  }
}

// Starts head argmax calls at `rate` each second, without waiting for replies. `log` is f64
// [calls, 3]. Each row gets a call's status code, the seconds from the start of the run to its
// reply, and the seconds from when it was due to its reply.
void OfferHeads(const char* target, const char* model, const Array* x, int64_t rate,
                const Array* log) {
  v1::Lanewise::Stub stub(grpc::CreateChannel(target, grpc::InsecureChannelCredentials()));
  v1::HeadArgmaxRequest request;
  request.set_model(model);
  CopyToWire(x->view(), *request.mutable_x());
  grpc::CompletionQueue queue;
  const Clock::time_point start = Clock::now();
  const auto since = [](Clock::time_point time) {
    return std::chrono::duration<double>(Clock::now() - time).count();
  };
  const std::jthread receiver([&] {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) {
      const std::unique_ptr<OfferedCall> call(static_cast<OfferedCall*>(tag));
      const double entry[] = {static_cast<double>(call->status.error_code()), since(start),
                              since(call->due)};
      std::copy_n(entry, 3, reinterpret_cast<double*>(log->data) + 3 * call->number);
    }
  });
  for (int64_t i = 0; i < log->shape[0]; ++i) {
    auto* call = new OfferedCall{i, start + std::chrono::nanoseconds(i * 1'000'000'000 / rate)};
    call->context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    std::this_thread::sleep_until(call->due);
    stub.AsyncHeadArgmax(&call->context, request, &queue)
        ->Finish(&call->response, &call->status, call);
  }
  queue.Shutdown();
}

}  // extern "C"

}  // namespace lanewise
