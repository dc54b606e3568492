#include "absl/strings/str_join.h"
#include "kernels/base/status_macros.h"
#include "server/rpc/protocols/exchange.h"
#include "server/rpc/protocols/open_inference_codec.h"
#include "server/rpc/protocols/services.h"

namespace lanewise {
namespace {

absl::StatusOr<std::shared_ptr<const Model>> FindModel(const Backend& backend,
                                                       const std::string& name,
                                                       const std::string& version) {
  LANEWISE_ASSIGN_OR_RETURN(auto model, backend.store.catalog()->Find(name));
  LANEWISE_RETURN_IF_ERROR(CheckVersion(version));
  return model;
}

void Describe(const TensorSpec& spec, v1::TensorInfo& info) {
  info.set_name(spec.name);
  info.set_dtype(ToWire(spec.dtype));
  info.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  info.set_is_optional(spec.optional);
  info.mutable_axis_names()->Assign(spec.axis_names.begin(), spec.axis_names.end());
}

void Describe(const TensorSpec& spec, inference::ModelMetadataResponse::TensorMetadata& metadata) {
  metadata.set_name(spec.name);
  metadata.set_datatype(OpenInferenceName(spec.dtype));
  metadata.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

absl::Status AnswerListModels(Backend& backend, const v1::ListModelsRequest& /*request*/,
                              v1::ListModelsResponse& response) {
  response.set_version(LANEWISE_VERSION);
  response.set_isa(IsaName(backend.store.engine().isa));
  response.set_threads(backend.store.engine().pool.threads());
  const auto catalog = backend.store.catalog();
  for (const auto& [name, entry] : catalog->entries)
    lanewise::Describe(name, entry, *response.add_models());
  for (const auto& [name, entry] : catalog->built_in)
    lanewise::Describe(name, entry, *response.add_built_in());
  return absl::OkStatus();
}

absl::Status AnswerServerLive(Backend& /*backend*/, const inference::ServerLiveRequest& /*request*/,
                              inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status AnswerServerReady(Backend& backend, const inference::ServerReadyRequest& /*request*/,
                               inference::ServerReadyResponse& response) {
  response.set_ready(backend.ready);
  return absl::OkStatus();
}

absl::Status AnswerModelReady(Backend& backend, const inference::ModelReadyRequest& request,
                              inference::ModelReadyResponse& response) {
  response.set_ready(backend.ready && FindModel(backend, request.name(), request.version()).ok());
  return absl::OkStatus();
}

absl::Status AnswerServerMetadata(Backend& /*backend*/,
                                  const inference::ServerMetadataRequest& /*request*/,
                                  inference::ServerMetadataResponse& response) {
  response.set_name("lanewise");
  response.set_version(LANEWISE_VERSION);
  response.add_extensions("model_configuration");
  response.add_extensions("parameters");
  return absl::OkStatus();
}

absl::Status AnswerModelMetadata(Backend& backend, const inference::ModelMetadataRequest& request,
                                 inference::ModelMetadataResponse& response) {
  LANEWISE_ASSIGN_OR_RETURN(const auto model,
                            FindModel(backend, request.name(), request.version()));
  const ModelDescription& description = model->description();
  response.set_name(request.name());
  response.add_versions(kModelVersion);
  response.set_platform("lanewise_" + description.op);
  std::vector<std::string> optional;
  for (const TensorSpec& spec : description.inputs) {
    Describe(spec, *response.add_inputs());
    if (spec.optional) optional.push_back(spec.name);
  }
  // Tools ask for every output that is listed, so those that need a parameter are named apart.
  std::vector<std::string> optional_outputs;
  for (const TensorSpec& spec : description.outputs) {
    if (spec.optional) {
      optional_outputs.push_back(spec.name);
    } else {
      Describe(spec, *response.add_outputs());
    }
  }
  auto& properties = *response.mutable_properties();
  properties.insert(description.properties.begin(), description.properties.end());
  properties["optional_outputs"] = absl::StrJoin(optional_outputs, ",");
  properties["optional_inputs"] = absl::StrJoin(optional, ",");
  properties["parameters"] = absl::StrJoin(description.parameters, ",");
  properties["backend"] = description.backend;
  properties["fingerprint"] = model->fingerprint();
  return absl::OkStatus();
}

// `tensor` is a ModelInput or a ModelOutput.
template <typename ConfigTensor>
ConfigTensor& Configure(const TensorSpec& spec, ConfigTensor& tensor) {
  inference::DataType type = inference::TYPE_INVALID;
  if (inference::DataType_Parse(absl::StrCat("TYPE_", OpenInferenceName(spec.dtype)), &type))
    tensor.set_data_type(type);
  tensor.set_name(spec.name);
  tensor.mutable_dims()->Assign(spec.shape.begin(), spec.shape.end());
  return tensor;
}

absl::Status AnswerModelConfig(Backend& backend, const inference::ModelConfigRequest& request,
                               inference::ModelConfigResponse& response) {
  LANEWISE_ASSIGN_OR_RETURN(const auto model,
                            FindModel(backend, request.name(), request.version()));
  const ModelDescription& description = model->description();
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform("lanewise_" + description.op);
  config.set_backend("lanewise");
  for (const TensorSpec& spec : description.inputs)
    Configure(spec, *config.add_input()).set_optional(spec.optional);
  for (const TensorSpec& spec : description.outputs) {
    if (!spec.optional) Configure(spec, *config.add_output());
  }
  for (const auto& [name, value] : description.properties)
    (*config.mutable_parameters())[name].set_string_value(value);
  return absl::OkStatus();
}

}  // namespace

void Describe(const std::string& name, const Catalog::Entry& entry, v1::ModelInfo& info) {
  const ModelDescription& description = entry.model->description();
  info.set_name(name);
  info.set_op(description.op);
  for (const TensorSpec& spec : description.inputs) Describe(spec, *info.add_inputs());
  for (const TensorSpec& spec : description.outputs) Describe(spec, *info.add_outputs());
  for (const std::string& parameter : description.parameters) info.add_parameters(parameter);
  info.set_weight_bytes(description.weight_bytes);
  info.mutable_properties()->insert(description.properties.begin(), description.properties.end());
  info.set_fingerprint(entry.model->fingerprint());
  info.set_backend(description.backend);
  info.set_uploaded(entry.uploaded);
}

LanewiseListing::LanewiseListing(Backend& backend) : BlockingService(backend) {
  LeaveToDispatcher(LanewiseMethods());
  Serve("ListModels", std::bind_front(&Tokens::CheckCaller, &backend.tokens), AnswerListModels);
}

OpenInferenceListing::OpenInferenceListing(Backend& backend) : BlockingService(backend) {
  LeaveToDispatcher(OpenInferenceMethods());
  const Access callers = std::bind_front(&Tokens::CheckCaller, &backend.tokens);
  Serve("ServerLive", Anyone, AnswerServerLive);
  Serve("ServerReady", Anyone, AnswerServerReady);
  Serve("ModelReady", callers, AnswerModelReady);
  Serve("ServerMetadata", callers, AnswerServerMetadata);
  Serve("ModelMetadata", callers, AnswerModelMetadata);
  Serve("ModelConfig", callers, AnswerModelConfig);
}

}  // namespace lanewise
