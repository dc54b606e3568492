#include "client/client.h"

#include "absl/strings/match.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "kernels/base/status_macros.h"
#include "lanewise/v1/service.grpc.pb.h"
#include "proto/wire.h"

namespace lanewise {
namespace {

using Stub = v1::Lanewise::Stub;

std::shared_ptr<grpc::Channel> OpenChannel(const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetMaxSendMessageSize(kMaxMessageBytes);
  // gRPC would send even these to $http_proxy, whose loopback is another machine's.
  for (const char* loopback : {"127.", "localhost:", "[::1]:"}) {
    if (absl::StartsWith(target, loopback)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  }
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

template <typename Response>
Timing TimingOf(const Response& response) {
  return {.queue_us = response.queue_us(), .compute_us = response.compute_us()};
}

absl::StatusOr<Tensor> TakeOutput(v1::Tensor& message) {
  absl::StatusOr<Tensor> tensor = TakeTensor(message);
  if (tensor.ok()) return tensor;
  return absl::InternalError(absl::StrCat("malformed reply: ", tensor.status().message()));
}

}  // namespace

class Client::Connection {
 public:
  Connection(const std::string& target, const ClientOptions& options)
      : target_(target), options_(options), stub_(OpenChannel(target)) {}

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    // Past a year, the deadline could overflow the clock.
    const auto timeout =
        std::min<std::chrono::milliseconds>(options_.timeout, std::chrono::years(1));
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + timeout);
    Response response;
    const absl::Status status = FromWire((stub_.*method)(&context, request, &response));
    if (status.ok()) return response;
    return absl::IsUnavailable(status) ? InContext("cannot reach " + target_, status) : status;
  }

 private:
  const std::string target_;
  const ClientOptions options_;
  Stub stub_;
};

Client::Client(const std::string& target, const ClientOptions& options)
    : connection_(std::make_shared<Connection>(target, options)) {}

absl::StatusOr<HeadArgmaxResult> Client::HeadArgmax(absl::string_view model,
                                                    const HeadArgmaxCall& input) const {
  v1::HeadArgmaxRequest request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  CopyToWire(input.x, *request.mutable_x());
  request.mutable_heads()->Assign(input.heads.begin(), input.heads.end());
  request.mutable_banned()->Assign(input.banned.begin(), input.banned.end());
  if (input.top_k) request.set_top_k(*input.top_k);
  LANEWISE_ASSIGN_OR_RETURN(auto response, connection_->Call(&Stub::HeadArgmax, request));
  HeadArgmaxResult result = {.timing = TimingOf(response), .fingerprint = response.fingerprint()};
  LANEWISE_ASSIGN_OR_RETURN(result.index, TakeOutput(*response.mutable_index()));
  LANEWISE_ASSIGN_OR_RETURN(result.score, TakeOutput(*response.mutable_score()));
  return result;
}

absl::StatusOr<DenseResult> Client::Dense(absl::string_view model, const DenseCall& input) const {
  v1::DenseRequest request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  CopyToWire(input.x, *request.mutable_x());
  if (input.residual) CopyToWire(*input.residual, *request.mutable_residual());
  if (input.output_dtype) request.set_output_dtype(ToWire(*input.output_dtype));
  LANEWISE_ASSIGN_OR_RETURN(auto response, connection_->Call(&Stub::Dense, request));
  DenseResult result = {.timing = TimingOf(response), .fingerprint = response.fingerprint()};
  LANEWISE_ASSIGN_OR_RETURN(result.y, TakeOutput(*response.mutable_y()));
  return result;
}

absl::StatusOr<DepthwiseConvResult> Client::DepthwiseConv(absl::string_view model,
                                                          const DepthwiseConvCall& input) const {
  v1::DepthwiseConvRequest request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  CopyToWire(input.x, *request.mutable_x());
  request.set_stream(input.stream);
  request.set_state(std::string(input.state));
  request.set_final(input.final);
  if (input.output_dtype) request.set_output_dtype(ToWire(*input.output_dtype));
  LANEWISE_ASSIGN_OR_RETURN(auto response, connection_->Call(&Stub::DepthwiseConv, request));
  DepthwiseConvResult result = {.state = std::move(*response.mutable_state()),
                                .timing = TimingOf(response),
                                .fingerprint = response.fingerprint()};
  LANEWISE_ASSIGN_OR_RETURN(result.y, TakeOutput(*response.mutable_y()));
  return result;
}

absl::StatusOr<SparseMatmulResult> Client::SparseMatmul(absl::string_view model,
                                                        const SparseMatmulCall& input) const {
  v1::SparseMatmulRequest request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  CopyToWire(input.x, *request.mutable_x());
  if (input.sums) CopyToWire(*input.sums, *request.mutable_sums());
  if (input.x_scale) request.set_x_scale(*input.x_scale);
  if (input.x_zero_point) request.set_x_zero_point(*input.x_zero_point);
  if (input.y_scale) request.set_y_scale(*input.y_scale);
  if (input.y_zero_point) request.set_y_zero_point(*input.y_zero_point);
  if (input.output_dtype) request.set_output_dtype(ToWire(*input.output_dtype));
  LANEWISE_ASSIGN_OR_RETURN(auto response, connection_->Call(&Stub::SparseMatmul, request));
  SparseMatmulResult result = {.timing = TimingOf(response), .fingerprint = response.fingerprint()};
  LANEWISE_ASSIGN_OR_RETURN(result.y, TakeOutput(*response.mutable_y()));
  return result;
}

absl::StatusOr<RunResult> Client::Run(absl::string_view model, const RunCall& input) const {
  v1::RunRequest request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  for (const auto& [name, tensor] : input.inputs) {
    v1::NamedTensor& message = *request.add_inputs();
    message.set_name(name);
    CopyToWire(tensor, *message.mutable_tensor());
  }
  for (const auto& [name, value] : input.parameters) {
    (*request.mutable_parameters())[name] = ToWire(value);
  }
  LANEWISE_ASSIGN_OR_RETURN(auto response, connection_->Call(&Stub::Run, request));
  RunResult result = {.timing = TimingOf(response), .fingerprint = response.fingerprint()};
  for (v1::NamedTensor& message : *response.mutable_outputs()) {
    LANEWISE_ASSIGN_OR_RETURN(Tensor tensor, TakeOutput(*message.mutable_tensor()));
    result.outputs.push_back({message.name(), std::move(tensor)});
  }
  return result;
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels() const {
  return connection_->Call(&Stub::ListModels, v1::ListModelsRequest());
}

}  // namespace lanewise
