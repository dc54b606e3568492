#include "client/client.h"

#include "client/connection.h"
#include "google/protobuf/wrappers.pb.h"
#include "kernels/base/status_macros.h"
#include "lanewise/v1/admin.grpc.pb.h"

namespace lanewise {
namespace {

template <typename Response>
absl::StatusOr<Response> CallUnary(Connection& connection, const std::string& path,
                                   const google::protobuf::Message& request,
                                   std::chrono::milliseconds timeout) {
  LANEWISE_ASSIGN_OR_RETURN(auto bytes, connection.Call(path, Serialize(request), timeout));
  Response response;
  LANEWISE_RETURN_IF_ERROR(Parse(bytes, response));
  return response;
}

absl::Status CheckOneReplica(const Connection& connection) {
  LANEWISE_RETURN_IF_ERROR(connection.status());
  if (!connection.channel().has_replicas) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "an admin call changes one replica, but the target is a list or a dns: name; use a client "
      "for each HOST:PORT");
}

}  // namespace

Client::Client(const std::string& target, const ClientOptions& options)
    : Client(std::make_shared<Connection>(target, options), options.timeout) {}

Client::Client(std::shared_ptr<Connection> connection, std::chrono::milliseconds timeout)
    : Caller(UnaryTransport(connection), timeout), connection_(std::move(connection)) {}

const absl::Status& Client::status() const { return connection_->status(); }

Client Client::WithTimeout(std::chrono::milliseconds timeout) const {
  return {connection_, timeout};
}

Caller Client::OpenStream() const { return {StreamTransport(connection_), timeout()}; }

Parts Client::RunParts(absl::string_view model, const RunCall& input) const {
  return {connection_, RunRequestFor(model, input), timeout()};
}

Sequence Client::OpenSequence(absl::string_view model, absl::string_view fingerprint) const {
  return {connection_, std::string(model), std::string(fingerprint), timeout()};
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return CallUnary<v1::ListModelsResponse>(*connection_, "/lanewise.v1.Lanewise/ListModels",
                                           v1::ListModelsRequest(), timeout());
}

// The health protocol's two messages have one field each, as these wrappers do. Linking its schema
// would clash with any other copy in the caller's program.
absl::Status Client::CheckHealth(Probe probe) const {
  constexpr int kServing = 1;
  google::protobuf::StringValue service;
  service.set_value(probe == Probe::kLive ? "liveness" : "");
  LANEWISE_ASSIGN_OR_RETURN(const auto health,
                            CallUnary<google::protobuf::Int32Value>(
                                *connection_, "/grpc.health.v1.Health/Check", service, timeout()));
  if (health.value() == kServing) return absl::OkStatus();
  return absl::UnavailableError("the server reports that it is not serving");
}

absl::StatusOr<v1::ModelInfo> Client::UploadModel(const v1::ModelConfig& config,
                                                  absl::string_view file) const {
  return UploadModel(config, std::ssize(file), [&](int64_t offset, int64_t count, void* out) {
    file.copy(static_cast<char*>(out), count, offset);
    return absl::OkStatus();
  });
}

absl::StatusOr<v1::ModelInfo> Client::UploadModel(const v1::ModelConfig& config, int64_t size,
                                                  const FileReader& read) const {
  constexpr int64_t kChunkBytes = 1 << 20;
  LANEWISE_RETURN_IF_ERROR(CheckOneReplica(*connection_));
  grpc::ClientContext context;
  connection_->Prepare(context, timeout());
  v1::UploadModelResponse response;
  v1::Admin::Stub stub(connection_->channel().channel);
  const auto writer = stub.UploadModel(&context, &response);
  v1::UploadModelRequest message;
  *message.mutable_model() = config;
  message.set_size(size);
  absl::Status reading;
  // A write fails once the server has refused, and Finish says why.
  for (int64_t sent = 0; reading.ok() && writer->Write(message) && sent < size;) {
    const int64_t count = std::min(kChunkBytes, size - sent);
    message.Clear();
    message.mutable_chunk()->resize(count);
    reading = read(sent, count, message.mutable_chunk()->data());
    sent += count;
  }
  if (reading.ok()) {
    writer->WritesDone();
  } else {
    context.TryCancel();
  }
  const grpc::Status status = writer->Finish();
  LANEWISE_RETURN_IF_ERROR(reading);
  LANEWISE_RETURN_IF_ERROR(connection_->Explain(status, timeout()));
  return response.model();
}

absl::Status Client::UnloadModel(absl::string_view name) const {
  LANEWISE_RETURN_IF_ERROR(CheckOneReplica(*connection_));
  v1::UnloadModelRequest request;
  request.set_name(std::string(name));
  return CallUnary<v1::UnloadModelResponse>(*connection_, "/lanewise.v1.Admin/UnloadModel", request,
                                            timeout())
      .status();
}

absl::StatusOr<std::vector<v1::ModelInfo>> Client::Reload() const {
  LANEWISE_RETURN_IF_ERROR(CheckOneReplica(*connection_));
  LANEWISE_ASSIGN_OR_RETURN(const auto response,
                            CallUnary<v1::ReloadResponse>(*connection_, "/lanewise.v1.Admin/Reload",
                                                          v1::ReloadRequest(), timeout()));
  return std::vector<v1::ModelInfo>(response.models().begin(), response.models().end());
}

}  // namespace lanewise
