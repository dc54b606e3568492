#include "client/connection.h"

#include "grpcpp/alarm.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

using MessageTraits = grpc::SerializationTraits<google::protobuf::Message>;

thread_local const Connection* served_by_this_thread = nullptr;

}  // namespace

Connection::Connection(std::string target, ClientOptions options)
    : target_(std::move(target)),
      options_(std::move(options)),
      channel_(OpenChannel(target_, options_)) {
  if (channel_.ok()) stub_.emplace(channel_->channel);
}

Connection::~Connection() {
  if (!thread_.joinable()) return;
  queue_->Shutdown();
  if (thread_.get_id() == std::this_thread::get_id()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

grpc::CompletionQueue& Connection::queue() {
  std::call_once(started_, [this] {
    queue_ = std::make_shared<grpc::CompletionQueue>();
    thread_ = std::thread([owner = this, queue = queue_] {
      served_by_this_thread = owner;
      void* tag = nullptr;
      for (bool ok = false; queue->Next(&tag, &ok);) {
        std::unique_ptr<Event>(static_cast<Event*>(tag))->Happen(ok);
      }
    });
  });
  return *queue_;
}

bool Connection::OnOwnThread() const { return served_by_this_thread == this; }

void Connection::Prepare(grpc::ClientContext& context,
                         std::optional<std::chrono::milliseconds> timeout) const {
  if (timeout) context.set_deadline(std::chrono::system_clock::now() + Bounded(*timeout));
  // gRPC's call credentials would refuse to travel without TLS.
  if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);
}

absl::Status Connection::Explain(const grpc::Status& status,
                                 std::chrono::milliseconds timeout) const {
  const absl::Status found = FromWire(status);
  if (absl::IsDeadlineExceeded(found)) {
    return absl::DeadlineExceededError(
        absl::StrCat("no reply from ", target_, " within ", timeout.count(), " ms"));
  }
  return absl::IsUnavailable(found) ? InContext("cannot reach " + target_, found) : found;
}

absl::StatusOr<grpc::ByteBuffer> Connection::Call(const std::string& path,
                                                  const grpc::ByteBuffer& request,
                                                  std::chrono::milliseconds timeout) {
  LANEWISE_RETURN_IF_ERROR(status());
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  Prepare(context, timeout);
  grpc::ByteBuffer reply;
  grpc::Status status;
  const auto reader = stub_->PrepareUnaryCall(&context, path, request, &queue);
  reader->StartCall();
  reader->Finish(&reply, &status, &reply);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  if (!status.ok()) return Explain(status, timeout);
  return reply;
}

void Connection::After(std::chrono::milliseconds delay, std::function<void()> action) {
  const auto alarm = std::make_shared<grpc::Alarm>();
  alarm->Set(
      &queue(), std::chrono::system_clock::now() + delay,
      NewEvent([self = shared_from_this(), alarm, action = std::move(action)](bool) { action(); }));
}

bool Connection::Refuse(const EncodedRequest& request, Transport::Done& done) {
  const absl::Status& refusal = request.status.ok() ? status() : request.status;
  if (refusal.ok()) return false;
  After({}, [refusal, done = std::move(done)] { done({refusal}); });
  return true;
}

grpc::Status FailureIn(const v1::StreamError& error) {
  if (error.code() == grpc::OK) return {grpc::INTERNAL, "malformed reply: an error with no code"};
  return {static_cast<grpc::StatusCode>(error.code()), error.message()};
}

bool LostItsReplica(const grpc::Status& status) {
  // The server never ends a stream with the last two. A proxy does, when it loses a replica.
  const grpc::StatusCode code = status.error_code();
  return code == grpc::UNAVAILABLE || code == grpc::CANCELLED || code == grpc::UNKNOWN ||
         code == grpc::INTERNAL;
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  grpc::ByteBuffer bytes;
  bool owned = false;
  MessageTraits::Serialize(message, &bytes, &owned);
  return bytes;
}

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  if (MessageTraits::Deserialize(&bytes, &message).ok()) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("malformed reply: expected a ", message.GetTypeName()));
}

}  // namespace lanewise
