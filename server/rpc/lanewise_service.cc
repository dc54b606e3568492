#include "server/rpc/lanewise_service.h"

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"
#include "server/rpc/guarded.h"

namespace lanewise {
namespace {

absl::Status AddInput(absl::string_view name, const v1::Tensor& message, Call& call) {
  absl::StatusOr<TensorView> view = ViewOf(message);
  if (!view.ok()) return InContext(QuoteIfOdd(name), view.status());
  call.inputs.emplace_back(name, *std::move(view));
  return absl::OkStatus();
}

void AddList(absl::string_view name, absl::Span<const int32_t> ids, Call& call) {
  if (!ids.empty()) call.inputs.emplace_back(name, TensorView::Of(ids, {std::ssize(ids)}));
}

absl::Status AddOutputType(v1::DataType wanted, Call& call) {
  if (wanted == v1::DATA_TYPE_UNSPECIFIED) return absl::OkStatus();
  LANEWISE_ASSIGN_OR_RETURN(const DType dtype, InContext("output_dtype", FromWire(wanted)));
  call.parameters.emplace_back("output_dtype", std::string(DTypeName(dtype)));
  return absl::OkStatus();
}

template <typename Response>
absl::StatusOr<std::vector<NamedTensor>> RunTimed(Runner& runner, const Call& call,
                                                  Response& response) {
  LANEWISE_ASSIGN_OR_RETURN(Reply reply, runner.Run(call));
  response.set_queue_us(reply.queue_us);
  response.set_compute_us(reply.compute_us);
  return std::move(reply.outputs);
}

void Describe(const TensorSpec& spec, v1::TensorInfo& info) {
  info.set_name(spec.name);
  info.set_dtype(ToWire(spec.dtype));
  info.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  info.set_is_optional(spec.optional);
}

}  // namespace

grpc::Status LanewiseService::HeadArgmax(grpc::ServerContext* /*context*/,
                                         const v1::HeadArgmaxRequest* request,
                                         v1::HeadArgmaxResponse* response) {
  return Guarded([&] {
    Call call = {.model = request->model(), .op = "heads"};
    if (request->has_x()) LANEWISE_RETURN_IF_ERROR(AddInput("x", request->x(), call));
    AddList("heads", request->heads(), call);
    AddList("banned", request->banned(), call);
    if (request->has_top_k()) call.parameters.emplace_back("top_k", int64_t{request->top_k()});
    LANEWISE_ASSIGN_OR_RETURN(auto outputs, RunTimed(runner_, call, *response));
    MoveToWire(std::move(outputs[0].tensor), *response->mutable_index());
    MoveToWire(std::move(outputs[1].tensor), *response->mutable_score());
    return absl::OkStatus();
  });
}

grpc::Status LanewiseService::Dense(grpc::ServerContext* /*context*/,
                                    const v1::DenseRequest* request, v1::DenseResponse* response) {
  return Guarded([&] {
    Call call = {.model = request->model(), .op = "dense"};
    if (request->has_x()) LANEWISE_RETURN_IF_ERROR(AddInput("x", request->x(), call));
    if (request->has_residual())
      LANEWISE_RETURN_IF_ERROR(AddInput("residual", request->residual(), call));
    LANEWISE_RETURN_IF_ERROR(AddOutputType(request->output_dtype(), call));
    LANEWISE_ASSIGN_OR_RETURN(auto outputs, RunTimed(runner_, call, *response));
    MoveToWire(std::move(outputs[0].tensor), *response->mutable_y());
    return absl::OkStatus();
  });
}

grpc::Status LanewiseService::DepthwiseConv(grpc::ServerContext* /*context*/,
                                            const v1::DepthwiseConvRequest* request,
                                            v1::DepthwiseConvResponse* response) {
  return Guarded([&] {
    Call call = {.model = request->model(), .op = "depthwise"};
    if (request->has_x()) LANEWISE_RETURN_IF_ERROR(AddInput("x", request->x(), call));
    call.inputs.emplace_back(
        "state", TensorView{DType::kU8, {std::ssize(request->state())}, request->state()});
    call.parameters = {{"stream", request->stream()}, {"final", request->final()}};
    LANEWISE_RETURN_IF_ERROR(AddOutputType(request->output_dtype(), call));
    LANEWISE_ASSIGN_OR_RETURN(auto outputs, RunTimed(runner_, call, *response));
    MoveToWire(std::move(outputs[0].tensor), *response->mutable_y());
    response->set_state(std::move(outputs[1].tensor.bytes));
    return absl::OkStatus();
  });
}

grpc::Status LanewiseService::SparseMatmul(grpc::ServerContext* /*context*/,
                                           const v1::SparseMatmulRequest* request,
                                           v1::SparseMatmulResponse* response) {
  return Guarded([&] {
    Call call = {.model = request->model(), .op = "sparse"};
    if (request->has_x()) LANEWISE_RETURN_IF_ERROR(AddInput("x", request->x(), call));
    if (request->has_sums()) LANEWISE_RETURN_IF_ERROR(AddInput("sums", request->sums(), call));
    if (request->has_x_scale()) call.parameters.emplace_back("x_scale", request->x_scale());
    if (request->has_y_scale()) call.parameters.emplace_back("y_scale", request->y_scale());
    if (request->has_x_zero_point())
      call.parameters.emplace_back("x_zero_point", int64_t{request->x_zero_point()});
    if (request->has_y_zero_point())
      call.parameters.emplace_back("y_zero_point", int64_t{request->y_zero_point()});
    LANEWISE_RETURN_IF_ERROR(AddOutputType(request->output_dtype(), call));
    LANEWISE_ASSIGN_OR_RETURN(auto outputs, RunTimed(runner_, call, *response));
    MoveToWire(std::move(outputs[0].tensor), *response->mutable_y());
    return absl::OkStatus();
  });
}

grpc::Status LanewiseService::Run(grpc::ServerContext* /*context*/, const v1::RunRequest* request,
                                  v1::RunResponse* response) {
  return Guarded([&] {
    LANEWISE_RETURN_IF_ERROR(
        CheckArgumentCounts(request->inputs_size(), request->parameters_size()));
    Call call = {.model = request->model()};
    for (const v1::NamedTensor& input : request->inputs()) {
      LANEWISE_RETURN_IF_ERROR(AddInput(input.name(), input.tensor(), call));
    }
    for (const auto& [name, message] : request->parameters()) {
      LANEWISE_ASSIGN_OR_RETURN(Parameter value, InContext(QuoteIfOdd(name), FromWire(message)));
      call.parameters.emplace_back(name, std::move(value));
    }
    LANEWISE_ASSIGN_OR_RETURN(auto outputs, RunTimed(runner_, call, *response));
    for (NamedTensor& output : outputs) {
      v1::NamedTensor& message = *response->add_outputs();
      message.set_name(output.name);
      MoveToWire(std::move(output.tensor), *message.mutable_tensor());
    }
    return absl::OkStatus();
  });
}

grpc::Status LanewiseService::ListModels(grpc::ServerContext* /*context*/,
                                         const v1::ListModelsRequest* /*request*/,
                                         v1::ListModelsResponse* response) {
  response->set_version(LANEWISE_VERSION);
  response->set_isa(IsaName(runner_.engine().isa));
  response->set_threads(runner_.engine().pool.threads());
  for (const auto& [name, model] : runner_.catalog().models()) {
    const ModelDescription& description = model->description();
    v1::ModelInfo& info = *response->add_models();
    info.set_name(name);
    info.set_op(description.op);
    for (const TensorSpec& spec : description.inputs) Describe(spec, *info.add_inputs());
    for (const TensorSpec& spec : description.outputs) Describe(spec, *info.add_outputs());
    for (const std::string& parameter : description.parameters) info.add_parameters(parameter);
    info.set_weight_bytes(description.weight_bytes);
    info.mutable_properties()->insert(description.properties.begin(), description.properties.end());
  }
  return grpc::Status::OK;
}

}  // namespace lanewise
