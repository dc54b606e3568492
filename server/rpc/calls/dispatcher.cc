#include "server/rpc/calls/dispatcher.h"

#include <algorithm>

#include "server/rpc/calls/server_call.h"
#include "server/rpc/protocols/exchange.h"

namespace lanewise {

Dispatcher::Dispatcher(Backend& backend, const CallLimits& limits, grpc::ServerBuilder& builder)
    : backend_(backend),
      limits_(limits),
      calls_(limits.max_calls, "calls in flight", "--max-calls"),
      streams_(limits.max_streams, "open streams", "--max-streams"),
      sequences_(limits.max_sequences, "open sequences", "--max-sequences"),
      queue_(builder.AddCompletionQueue()) {
  for (const auto& methods : {LanewiseMethods(), OpenInferenceMethods()}) {
    for (const RunMethod& method : methods) methods_.emplace(method.path, method);
  }
  builder.RegisterAsyncGenericService(&service_);
}

void Dispatcher::Start() {
  // A thread that reads a request may go on to compute it, but no more of them compute at once than
  // the pool has threads. The extra ones keep the network moving.
  const int computing = backend_.store.engine().pool.threads();
  const int threads = computing + std::max(1, computing / 4);
  for (int i = 0; i < 4 * threads; ++i) ServerCall::Await(*this);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this] { HandleEvents(); });
  }
  watchdog_ = std::thread([this] { EndStalled(); });
}

void Dispatcher::HandleEvents() {
  void* tag = nullptr;
  bool ok = false;
  for (bool more = queue_->Next(&tag, &ok); more;) {
    const auto handle = [event = tag, succeeded = ok] { ServerCall::Handle(event, succeeded); };
    if (ServerCall::MayCompute(tag)) {
      handle();
      more = queue_->Next(&tag, &ok);
    } else {
      // DoThenAsyncNext gives this thread any event that the handler causes, such as the read of a
      // request that had already arrived. That saves waking another thread.
      more = queue_->DoThenAsyncNext(handle, &tag, &ok, gpr_inf_future(GPR_CLOCK_MONOTONIC)) ==
             grpc::CompletionQueue::GOT_EVENT;
    }
  }
}

const RunMethod* Dispatcher::FindMethod(const std::string& path) const {
  const auto found = methods_.find(path);
  return found == methods_.end() ? nullptr : &found->second;
}

std::vector<std::shared_ptr<ServerCall>> Dispatcher::LiveCalls() {
  std::vector<std::shared_ptr<ServerCall>> calls;
  const std::lock_guard lock(mutex_);
  for (const auto& [address, weak] : live_) {
    if (auto call = weak.lock()) calls.push_back(std::move(call));
  }
  return calls;
}

void Dispatcher::EndStalled() {
  const auto period = std::min<std::chrono::milliseconds>(
      {limits_.transfer_timeout / 2, limits_.sequence_timeout / 2, std::chrono::seconds(1)});
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, period, [this] { return stopping_; })) {
    lock.unlock();
    backend_.connections.CancelStalled(Clock::now() - limits_.transfer_timeout);
    if (sequences_.used() > 0) {
      for (const auto& call : LiveCalls())
        call->EndIdleSequences(Clock::now() - limits_.sequence_timeout);
    }
    lock.lock();
  }
}

void Dispatcher::Drain() {
  draining_ = true;
  for (const auto& call : LiveCalls()) call->StopReading();
}

// No operation may start on a queue that has been shut down, so the calls must end first.
Dispatcher::~Dispatcher() {
  {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return live_.empty(); });
  }
  if (watchdog_.joinable()) watchdog_.join();
  queue_->Shutdown();
  for (std::thread& thread : threads_) thread.join();
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
  }
}

}  // namespace lanewise
