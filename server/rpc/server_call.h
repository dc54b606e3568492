// One RPC, unary or streaming, from its first bytes to its last.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "grpcpp/generic/async_generic_service.h"
#include "server/rpc/answer.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/peer.h"
#include "server/rpc/stream_window.h"

namespace lanewise {

// Thread-safe. It lives while an operation or a job refers to it.
class ServerCall : public std::enable_shared_from_this<ServerCall> {
 public:
  // Makes a call that waits for the next caller.
  static void Await(Dispatcher& dispatcher);
  // For each event from the completion queue.
  static void Handle(void* tag, bool ok);
  // Whether handling it could take long.
  static bool MayCompute(const void* tag) {
    const auto completed = static_cast<const Operation*>(tag)->completed;
    return completed == &ServerCall::OnRead || completed == &ServerCall::OnPartWritten;
  }

  explicit ServerCall(Dispatcher& dispatcher)
      : dispatcher_(dispatcher), registration_{dispatcher, this} {}

  // A stream answers what it has read, and then ends with UNAVAILABLE.
  void StopReading();
  // Those that have had no chunk since then.
  void EndIdleSequences(Clock::time_point long_ago);

 private:
  struct Operation {
    void (ServerCall::*completed)(bool ok);
    std::shared_ptr<ServerCall> call = nullptr;  // Set while it is under way.
  };
  // Destroyed last, so that the dispatcher outlives all else here.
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

  // These five hold the mutex. The first takes out the answer that has been written.
  Answer EndWrite(bool ok);
  absl::Status Admit();
  void Close(const absl::Status& status);
  void Release();
  // Starts whichever operations are due.
  void Advance();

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
  Lease place_;  // Among the calls in flight, or the open streams.
  Clock::time_point deadline_ = Clock::time_point::max();
  std::optional<absl::Status> closing_;  // No more is read. The status to end with.
  bool finished_ = false;
  std::optional<WatchedRpc> rpc_;  // Once a caller has come.
  int64_t received_ = 0;
  int64_t sent_ = 0;
  std::map<int64_t, Lease> places_;   // Of a stream's requests that are not yet sent, by number.
  std::map<int64_t, Answer> unsent_;  // By number.
  StreamWindow window_;
  std::shared_ptr<Sequences> sequences_;  // Of a stream, until it ends.
  int64_t writing_ = 0;                   // The number of the one being written.
};

}  // namespace lanewise
