#include "server/rpc/calls/server_call.h"

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

absl::Status Stopping() {
  return absl::UnavailableError("the server is stopping; requests with no reply were not run");
}

}  // namespace

ServerCall::Registration::~Registration() {
  const std::lock_guard lock(dispatcher.mutex_);
  dispatcher.live_.erase(call);
  if (dispatcher.live_.empty()) dispatcher.changed_.notify_all();
}

void ServerCall::Await(Dispatcher& dispatcher) {
  const auto call = std::make_shared<ServerCall>(dispatcher);
  {
    const std::lock_guard lock(dispatcher.mutex_);
    dispatcher.live_.emplace(call.get(), call);
  }
  call->context_.AsyncNotifyWhenDone(call->TagFor(call->done_));
  dispatcher.service_.RequestCall(&call->context_, &call->stream_, dispatcher.queue_.get(),
                                  dispatcher.queue_.get(), call->TagFor(call->accept_));
}

void* ServerCall::TagFor(Operation& operation) {
  operation.call = shared_from_this();
  return &operation;
}

void ServerCall::Handle(void* tag, bool ok) {
  auto& operation = *static_cast<Operation*>(tag);
  const std::shared_ptr<ServerCall> call = std::move(operation.call);
  ((*call).*operation.completed)(ok);
}

void ServerCall::OnAccepted(bool ok) {
  if (!ok) {
    done_.call.reset();  // gRPC never delivers it for a call that did not start.
    return;
  }
  Await(dispatcher_);
  const std::lock_guard lock(mutex_);
  if (const absl::Status status = Admit(); !status.ok()) {
    rpc_->Abandon(/*part_way=*/false);
    dispatcher_.backend_.metrics.CountCall("", status.code(), nullptr);
    Close(status);
  }
  StartOperations();
}

absl::Status ServerCall::Admit() {
  method_ = dispatcher_.FindMethod(context_.method());
  rpc_.emplace(dispatcher_.backend_.connections.PeerOf(context_), context_, /*may_idle=*/!unary());
  if (method_ == nullptr)
    return absl::UnimplementedError("this server has no RPC " + Quote(context_.method()));
  LANEWISE_RETURN_IF_ERROR(dispatcher_.backend_.tokens.CheckCaller(context_));
  if (dispatcher_.draining_) return Stopping();
  const auto left = context_.deadline() - std::chrono::system_clock::now();
  if (left < std::chrono::years(1)) deadline_ = Clock::now() + left;
  place_ = unary() ? Lease(dispatcher_.calls_, {rpc_->share(&Peer::calls)})
                   : Lease(dispatcher_.streams_, {rpc_->share(&Peer::streams)});
  if (!unary()) {
    sequences_ = std::make_shared<Sequences>(
        Sequences::Budgets{dispatcher_.sequences_, rpc_->share(&Peer::sequences),
                           dispatcher_.backend_.scheduler.memory(), rpc_->share(&Peer::memory)});
  }
  return place_.Grow(1);
}

void ServerCall::Close(const absl::Status& status) {
  if (!closing_) closing_ = status;
}

void ServerCall::StartOperations() {
  if (finished_ || !rpc_) return;
  if (!closing_ && !rpc_->reading() && window_.MayRead()) {
    rpc_->BeginRead();
    stream_.Read(&incoming_, TagFor(read_));
  }
  if (rpc_->writing()) return;
  if (!unsent_.empty() &&
      (method_->kind != RunMethod::Kind::kOrderedStream || unsent_.begin()->first == sent_)) {
    const auto& [number, answer] = *unsent_.begin();
    rpc_->BeginWrite();
    writing_ = number;
    finished_ = unary();
    if (!unary()) return stream_.Write(answer.bytes, TagFor(answer.resume ? write_part_ : write_));
    if (!answer.status.ok()) return stream_.Finish(ToWire(answer.status), TagFor(finish_));
    return stream_.WriteAndFinish(answer.bytes, {}, grpc::Status::OK, TagFor(finish_));
  }
  if (closing_ && sent_ == received_) {
    finished_ = true;
    // A caller that has seen its stream end may count on opening another.
    sequences_.reset();
    place_.Set(0);
    rpc_->BeginWrite();
    stream_.Finish(ToWire(*closing_), TagFor(finish_));
  }
}

void ServerCall::OnRead(bool ok) {
  std::unique_lock lock(mutex_);
  const auto size = ok ? static_cast<int64_t>(incoming_.Length()) : 0;
  rpc_->EndRead(size);
  // Usually gRPC has ended the call itself, and it does not say with what status.
  if (!ok && unary())
    dispatcher_.backend_.metrics.CountCall("", absl::StatusCode::kCancelled, nullptr);
  if (!ok) Close(unary() ? Invalid("the call came without a request") : absl::OkStatus());
  if (closing_) return StartOperations();

  grpc::ByteBuffer bytes;
  bytes.Swap(&incoming_);
  const int64_t number = received_++;
  window_.AddRequest(size);
  RequestContext request = {
      method_->begin(), deadline_, &cancelled_, {}, rpc_->share(&Peer::memory)};
  if (unary()) {
    Close(absl::OkStatus());
  } else {
    Lease& place = places_[number] = Lease(dispatcher_.calls_, {rpc_->share(&Peer::calls)});
    request.refusal = place.Grow(1);
    request.arrival = sequences_->Arrive();
    request.on_timeout = [this](Clock::duration timeout) {
      const std::lock_guard guard(mutex_);
      window_.SetTimeout(timeout);
    };
  }
  // Another thread reads on, since this one may now compute for a while.
  StartOperations();
  lock.unlock();
  AnswerRequest(dispatcher_.backend_, bytes, std::move(request),
                [call = shared_from_this(), number, size](Answer answer) {
                  call->OnAnswer(number, size, std::move(answer));
                });
}

void ServerCall::OnAnswer(int64_t number, int64_t request_bytes, Answer answer) {
  const std::lock_guard lock(mutex_);
  if (finished_) return;
  if (!answer.resume) window_.RemoveRequest(request_bytes);
  window_.AddReply(answer.memory.size());
  unsent_.emplace(number, std::move(answer));
  StartOperations();
}

Answer ServerCall::EndWrite(bool ok) {
  rpc_->EndWrite();
  Answer answer = std::move(unsent_.extract(writing_).mapped());
  window_.RemoveReply(answer.memory.size());
  answer.memory.Set(0);
  answer.bytes.Clear();
  if (!answer.resume) {
    places_.erase(writing_);
    ++sent_;
  }
  if (!ok) {
    // The caller has gone.
    finished_ = true;
    cancelled_ = true;
    Close(absl::CancelledError());
    context_.TryCancel();
    Release();
  }
  StartOperations();
  return answer;
}

void ServerCall::OnWritten(bool ok) {
  const std::lock_guard lock(mutex_);
  EndWrite(ok);
}

// The next part is made only now, so a caller that does not read costs nothing but the call's
// state.
void ServerCall::OnPartWritten(bool ok) {
  std::unique_lock lock(mutex_);
  const Answer answer = EndWrite(ok);
  lock.unlock();
  if (ok) answer.resume();
}

// Gives back all that the RPC holds. The destructor would be too late, since the thread that read a
// request keeps this object while it runs other calls.
void ServerCall::Release() {
  unsent_.clear();
  places_.clear();
  sequences_.reset();
  place_.Set(0);
  rpc_->End();
}

void ServerCall::OnFinished(bool /*ok*/) {
  const std::lock_guard lock(mutex_);
  Release();
}

void ServerCall::OnDone(bool /*ok*/) {
  if (!context_.IsCancelled()) return;
  cancelled_ = true;
  const std::lock_guard lock(mutex_);
  if (rpc_) rpc_->Abandon(/*part_way=*/!unary() || received_ == 0);
}

void ServerCall::EndIdleSequences(Clock::time_point long_ago) {
  const std::lock_guard lock(mutex_);
  if (sequences_ != nullptr) sequences_->EndIdle(long_ago);
}

void ServerCall::StopReading() {
  const std::lock_guard lock(mutex_);
  if (unary()) return;
  Close(Stopping());
  StartOperations();
}

}  // namespace lanewise
