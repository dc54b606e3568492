// What a client's copies and streams share: the channel, and the thread that delivers replies.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "client/channel.h"
#include "client/options.h"
#include "client/transport.h"
#include "grpcpp/generic/generic_stub.h"

namespace lanewise {

inline constexpr char kStreamPath[] = "/lanewise.v1.Lanewise/Stream";

// Every tag on a connection's queue is one of these, and is deleted once it has happened.
class Event {
 public:
  virtual ~Event() = default;
  virtual void Happen(bool ok) = 0;
};

template <typename Body>
Event* NewEvent(Body body) {
  struct Deferred final : Event {
    explicit Deferred(Body body) : body(std::move(body)) {}
    void Happen(bool ok) override { body(ok); }
    Body body;
  };
  return new Deferred(std::move(body));
}

// Thread-safe. Each event must hold a shared_ptr to its connection.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::string target, ClientOptions options);
  ~Connection();

  const absl::Status& status() const { return channel_.status(); }
  const ClientOptions& options() const { return options_; }

  // These two may be called only if status() is OK.
  const Channel& channel() const { return *channel_; }
  grpc::GenericStub& stub() { return *stub_; }

  // The first use starts the thread. gRPC's callback API would do without one, but its own threads
  // sleep for 100 ms after each idle second.
  grpc::CompletionQueue& queue();
  bool OnOwnThread() const;

  // Sets the token, and the deadline if there is one.
  void Prepare(grpc::ClientContext& context,
               std::optional<std::chrono::milliseconds> timeout) const;
  // Converts gRPC's status. A timeout or an UNAVAILABLE may not come from the server, so its
  // message gets the target's address.
  absl::Status Explain(const grpc::Status& status, std::chrono::milliseconds timeout) const;

  // A unary RPC, on the calling thread.
  absl::StatusOr<grpc::ByteBuffer> Call(const std::string& path, const grpc::ByteBuffer& request,
                                        std::chrono::milliseconds timeout);

  // Runs `action` on the connection's thread, never inside this call.
  void After(std::chrono::milliseconds delay, std::function<void()> action);

  // If the request cannot be sent, this moves from `done`, calls it with the error on the
  // connection's thread, and returns true.
  bool Refuse(const EncodedRequest& request, Transport::Done& done);

 private:
  const std::string target_;
  const ClientOptions options_;
  const absl::StatusOr<Channel> channel_;
  std::optional<grpc::GenericStub> stub_;
  std::once_flag started_;
  std::shared_ptr<grpc::CompletionQueue> queue_;
  std::thread thread_;
};

// Past a year, a deadline could overflow the clock.
inline std::chrono::milliseconds Bounded(std::chrono::milliseconds timeout) {
  return std::clamp<std::chrono::milliseconds>(timeout, {}, std::chrono::years(1));
}

// Calls `start` with a callback, and waits until the connection's thread has run that.
template <typename Result, typename Start>
absl::StatusOr<Result> WaitFor(const Connection& connection, Start start) {
  if (connection.OnOwnThread()) {
    return absl::FailedPreconditionError(
        "a blocking call on a stream would never return to a callback; use the asynchronous form");
  }
  const auto promise = std::make_shared<std::promise<absl::StatusOr<Result>>>();
  auto future = promise->get_future();
  start([promise](absl::StatusOr<Result> result) { promise->set_value(std::move(result)); });
  return future.get();
}

// Converts the error of one call on a stream. The result is never OK.
grpc::Status FailureIn(const v1::StreamError& error);
// Whether a stream that ended in this way might work at another replica.
bool LostItsReplica(const grpc::Status& status);

grpc::ByteBuffer Serialize(const google::protobuf::Message& message);
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

}  // namespace lanewise
