// One RPC, unary or streaming, from its first bytes to its last.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "grpcpp/generic/async_generic_service.h"
#include "server/rpc/calls/answer.h"
#include "server/rpc/calls/dispatcher.h"
#include "server/rpc/calls/stream_window.h"
#include "server/rpc/connections/peer.h"

namespace lanewise {

// Thread-safe. It lives as long as one of its gRPC operations is under way, or the scheduler has
// one of its calls.
class ServerCall : public std::enable_shared_from_this<ServerCall> {
 public:
  // Makes a call that waits for the next caller.
  static void Await(Dispatcher& dispatcher);
  // Handles one event from the completion queue.
  static void Handle(void* tag, bool ok);
  // Whether handling the event may run a model, and so take long.
  static bool MayCompute(const void* tag) {
    const auto completed = static_cast<const Operation*>(tag)->completed;
    return completed == &ServerCall::OnRead || completed == &ServerCall::OnPartWritten;
  }

  explicit ServerCall(Dispatcher& dispatcher)
      : dispatcher_(dispatcher), registration_{dispatcher, this} {}

  // Makes a stream answer what it has read, and then end with UNAVAILABLE.
  void StopReading();
  // Ends the stream's sequences that have had no chunk since `long_ago`.
  void EndIdleSequences(Clock::time_point long_ago);

 private:
  struct Operation {
    void (ServerCall::*completed)(bool ok);
    std::shared_ptr<ServerCall> call = nullptr;  // Keeps the call alive during the operation.
  };
  // Takes the call off the dispatcher's list. It is destroyed after the other members, because the
  // dispatcher may be destroyed as soon as that list is empty.
  struct Registration {
    ~Registration();
    Dispatcher& dispatcher;
    const ServerCall* call;
  };

  void* TagFor(Operation& operation);
  void OnAccepted(bool ok);
  void OnRead(bool ok);
  void OnWritten(bool ok);
  void OnPartWritten(bool ok);
  void OnFinished(bool ok);
  void OnDone(bool ok);
  void OnAnswer(int64_t number, int64_t request_bytes, Answer answer);

  // The next five need the mutex to be held. EndWrite removes and returns the answer that has just
  // been written.
  Answer EndWrite(bool ok);
  absl::Status Admit();
  void Close(const absl::Status& status);
  void Release();
  // Starts whichever of a read, a write and the finish can start now.
  void StartOperations();

  bool unary() const { return method_ == nullptr || method_->kind == RunMethod::Kind::kUnary; }

  Dispatcher& dispatcher_;
  Registration registration_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  Operation accept_{&ServerCall::OnAccepted};
  Operation read_{&ServerCall::OnRead};
  Operation write_{&ServerCall::OnWritten};
  Operation write_part_{&ServerCall::OnPartWritten};
  Operation finish_{&ServerCall::OnFinished};
  Operation done_{&ServerCall::OnDone};
  std::atomic<bool> cancelled_ = false;
  grpc::ByteBuffer incoming_;

  std::mutex mutex_;
  const RunMethod* method_ = nullptr;
  Lease place_;  // Counts this RPC among the calls in flight, or among the open streams.
  Clock::time_point deadline_ = Clock::time_point::max();
  // Once set, no more is read, and the RPC will end with this status.
  std::optional<absl::Status> closing_;
  bool finished_ = false;
  std::optional<WatchedRpc> rpc_;  // Set once a caller has come.
  int64_t received_ = 0;
  int64_t sent_ = 0;
  // Counts a stream's unanswered requests among the calls in flight. The key is a request's number.
  std::map<int64_t, Lease> places_;
  std::map<int64_t, Answer> unsent_;  // By the number of their request.
  StreamWindow window_;
  std::shared_ptr<Sequences> sequences_;  // Null for a unary RPC, and once a stream has ended.
  int64_t writing_ = 0;  // The number of the request whose answer is being written.
};

}  // namespace lanewise
