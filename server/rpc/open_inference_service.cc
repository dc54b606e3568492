#include "server/rpc/open_inference_service.h"

#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/rpc/guarded.h"
#include "server/rpc/open_inference_codec.h"

namespace lanewise {
namespace {

// A model has one version.
constexpr char kVersion[] = "1";

absl::StatusOr<std::shared_ptr<const Model>> FindModel(const Runner& runner,
                                                       const std::string& name,
                                                       const std::string& version) {
  LANEWISE_ASSIGN_OR_RETURN(auto model, runner.catalog().Find(name));
  if (version.empty() || version == kVersion) return model;
  return absl::NotFoundError(
      absl::StrCat("version: got ", Quote(version), ", expected \"", kVersion, "\" or none"));
}

void Describe(const TensorSpec& spec, inference::ModelMetadataResponse::TensorMetadata& metadata) {
  metadata.set_name(spec.name);
  metadata.set_datatype(OpenInferenceName(spec.dtype));
  metadata.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

}  // namespace

grpc::Status OpenInferenceService::ServerLive(grpc::ServerContext* /*context*/,
                                              const inference::ServerLiveRequest* /*request*/,
                                              inference::ServerLiveResponse* response) {
  response->set_live(true);
  return grpc::Status::OK;
}

// The server listens only once every model is loaded.
grpc::Status OpenInferenceService::ServerReady(grpc::ServerContext* /*context*/,
                                               const inference::ServerReadyRequest* /*request*/,
                                               inference::ServerReadyResponse* response) {
  response->set_ready(true);
  return grpc::Status::OK;
}

grpc::Status OpenInferenceService::ModelReady(grpc::ServerContext* /*context*/,
                                              const inference::ModelReadyRequest* request,
                                              inference::ModelReadyResponse* response) {
  response->set_ready(FindModel(runner_, request->name(), request->version()).ok());
  return grpc::Status::OK;
}

grpc::Status OpenInferenceService::ServerMetadata(
    grpc::ServerContext* /*context*/, const inference::ServerMetadataRequest* /*request*/,
    inference::ServerMetadataResponse* response) {
  response->set_name("lanewise");
  response->set_version(LANEWISE_VERSION);
  response->add_extensions("parameters");
  return grpc::Status::OK;
}

grpc::Status OpenInferenceService::ModelMetadata(grpc::ServerContext* /*context*/,
                                                 const inference::ModelMetadataRequest* request,
                                                 inference::ModelMetadataResponse* response) {
  return Guarded([&] {
    LANEWISE_ASSIGN_OR_RETURN(const auto model,
                              FindModel(runner_, request->name(), request->version()));
    const ModelDescription& description = model->description();
    response->set_name(request->name());
    response->add_versions(kVersion);
    response->set_platform("lanewise_" + description.op);
    std::vector<std::string> optional;
    for (const TensorSpec& spec : description.inputs) {
      Describe(spec, *response->add_inputs());
      if (spec.optional) optional.push_back(spec.name);
    }
    for (const TensorSpec& spec : description.outputs) Describe(spec, *response->add_outputs());
    auto& properties = *response->mutable_properties();
    properties.insert(description.properties.begin(), description.properties.end());
    properties["optional_inputs"] = absl::StrJoin(optional, ",");
    properties["parameters"] = absl::StrJoin(description.parameters, ",");
    return absl::OkStatus();
  });
}

grpc::Status OpenInferenceService::ModelInfer(grpc::ServerContext* /*context*/,
                                              const inference::ModelInferRequest* request,
                                              inference::ModelInferResponse* response) {
  return Guarded([&] {
    LANEWISE_ASSIGN_OR_RETURN(const auto model,
                              FindModel(runner_, request->model_name(), request->model_version()));
    LANEWISE_RETURN_IF_ERROR(CheckRequestedOutputs(*request, model->description()));
    std::forward_list<std::string> storage;
    LANEWISE_ASSIGN_OR_RETURN(const Call call, DecodeCall(*request, storage));
    LANEWISE_ASSIGN_OR_RETURN(Reply reply, runner_.Run(call));
    response->set_model_version(kVersion);
    return EncodeReply(*request, std::move(reply), *response);
  });
}

}  // namespace lanewise
