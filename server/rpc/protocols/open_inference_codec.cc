#include "server/rpc/protocols/open_inference_codec.h"

#include <cstring>
#include <iterator>
#include <limits>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using Storage = std::forward_list<std::string>;

// In the order of DType.
constexpr const char* kNames[] = {"FP32",  "FP16",  "BF16",   "FP64",   "INT8",   "INT16", "INT32",
                                  "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "BOOL"};
static_assert(std::size(kNames) == kDTypeCount);

absl::StatusOr<DType> ParseDatatype(const std::string& name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name == kNames[i]) return static_cast<DType>(i);
  }
  return Invalid("got datatype ", Quote(name), ", expected one of ", absl::StrJoin(kNames, ", "));
}

template <typename T>
absl::string_view BytesOf(const google::protobuf::RepeatedField<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Integers of 8 and 16 bits travel in 32-bit fields.
template <typename Narrow, typename Wide>
absl::StatusOr<absl::string_view> Narrowed(const google::protobuf::RepeatedField<Wide>& values,
                                           Storage& storage) {
  std::string& bytes = storage.emplace_front(values.size() * sizeof(Narrow), '\0');
  for (int i = 0; i < values.size(); ++i) {
    if (!std::in_range<Narrow>(values[i])) {
      return Invalid("got ", values[i], " at element ", i, ", which its datatype cannot hold");
    }
    std::memcpy(&bytes[i * sizeof(Narrow)], &values[i], sizeof(Narrow));
  }
  return bytes;
}

absl::StatusOr<absl::string_view> TypedBytes(const inference::InferTensorContents& contents,
                                             DType dtype, Storage& storage) {
  switch (dtype) {
    case DType::kF32:
      return BytesOf(contents.fp32_contents());
    case DType::kF64:
      return BytesOf(contents.fp64_contents());
    case DType::kI8:
      return Narrowed<int8_t>(contents.int_contents(), storage);
    case DType::kI16:
      return Narrowed<int16_t>(contents.int_contents(), storage);
    case DType::kI32:
      return BytesOf(contents.int_contents());
    case DType::kI64:
      return BytesOf(contents.int64_contents());
    case DType::kU8:
      return Narrowed<uint8_t>(contents.uint_contents(), storage);
    case DType::kU16:
      return Narrowed<uint16_t>(contents.uint_contents(), storage);
    case DType::kU32:
      return BytesOf(contents.uint_contents());
    case DType::kU64:
      return BytesOf(contents.uint64_contents());
    case DType::kBool:
      return BytesOf(contents.bool_contents());
    case DType::kF16:
    case DType::kBF16:
      break;
  }
  return Invalid(OpenInferenceName(dtype), " can be sent only in raw_input_contents");
}

// Triton's clients add these on their own. They are hints, so a result never depends on them.
bool IsHint(const std::string& name) {
  return name == "priority" || name == "timeout" || absl::StartsWith(name, "binary_data") ||
         absl::StartsWith(name, "triton_");
}

// On a tensor, these two would change what is read or returned, so they cannot be ignored.
absl::Status CheckNoExtension(
    const google::protobuf::Map<std::string, InferParameter>& parameters) {
  for (const char* name : {"shared_memory_region", "classification"}) {
    if (parameters.contains(name)) return Invalid("the parameter ", name, " is not supported");
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorView> DecodeInput(const ModelInferRequest& request, int index,
                                       Storage& storage) {
  const ModelInferRequest::InferInputTensor& input = request.inputs(index);
  LANEWISE_RETURN_IF_ERROR(CheckNoExtension(input.parameters()));
  LANEWISE_RETURN_IF_ERROR(CheckRank(input.shape_size()));
  TensorView view = {.shape = Shape(input.shape().begin(), input.shape().end())};
  LANEWISE_ASSIGN_OR_RETURN(view.dtype, ParseDatatype(input.datatype()));
  if (request.raw_input_contents().empty()) {
    LANEWISE_ASSIGN_OR_RETURN(view.bytes, TypedBytes(input.contents(), view.dtype, storage));
  } else if (input.contents().ByteSizeLong() > 0) {
    return Invalid("got both contents and raw_input_contents, expected one");
  } else {
    view.bytes = request.raw_input_contents(index);
  }
  LANEWISE_RETURN_IF_ERROR(view.Validate());
  return view;
}

absl::StatusOr<Parameter> DecodeParameter(const InferParameter& parameter) {
  switch (parameter.parameter_choice_case()) {
    case InferParameter::kBoolParam:
      return Parameter(parameter.bool_param());
    case InferParameter::kInt64Param:
      return Parameter(parameter.int64_param());
    case InferParameter::kDoubleParam:
      return Parameter(parameter.double_param());
    case InferParameter::kStringParam:
      return Parameter(parameter.string_param());
    case InferParameter::kUint64Param:
      if (!std::in_range<int64_t>(parameter.uint64_param())) {
        return Invalid("got ", parameter.uint64_param(), ", expected less than 2^63");
      }
      return Parameter(static_cast<int64_t>(parameter.uint64_param()));
    case InferParameter::PARAMETER_CHOICE_NOT_SET:
      break;
  }
  return Invalid("has no value");
}

void AddOutput(NamedTensor& output, inference::ModelInferResponse& response) {
  inference::ModelInferResponse::InferOutputTensor& message = *response.add_outputs();
  message.set_name(output.name);
  message.set_datatype(OpenInferenceName(output.tensor.dtype));
  message.mutable_shape()->Assign(output.tensor.shape.begin(), output.tensor.shape.end());
  response.add_raw_output_contents(std::move(output.tensor.bytes));
}

}  // namespace

const char* OpenInferenceName(DType dtype) { return kNames[static_cast<int>(dtype)]; }

absl::Status CheckVersion(const std::string& version) {
  if (version.empty() || version == kModelVersion) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("version: got ", Quote(version), ", expected \"", kModelVersion, "\" or none"));
}

absl::Status DecodeCall(const ModelInferRequest& request, Storage& storage, Call& call) {
  call.model = request.model_name();
  LANEWISE_RETURN_IF_ERROR(CheckArgumentCounts(request.inputs_size(), request.parameters_size()));
  const int raw = request.raw_input_contents_size();
  if (raw != 0 && raw != request.inputs_size()) {
    return Invalid("raw_input_contents: got ", raw, " entries, expected one for each of ",
                   request.inputs_size(), " inputs");
  }
  for (int i = 0; i < request.inputs_size(); ++i) {
    const std::string& name = request.inputs(i).name();
    LANEWISE_ASSIGN_OR_RETURN(TensorView view,
                              InContext(QuoteIfOdd(name), DecodeInput(request, i, storage)));
    call.inputs.emplace_back(name, std::move(view));
  }
  for (const auto& [name, parameter] : request.parameters()) {
    if (IsHint(name)) continue;
    if (name == "fingerprint") {
      if (!parameter.has_string_param()) return Invalid("fingerprint: expected a string");
      call.fingerprint = parameter.string_param();
      continue;
    }
    LANEWISE_ASSIGN_OR_RETURN(Parameter value,
                              InContext(QuoteIfOdd(name), DecodeParameter(parameter)));
    call.parameters.emplace_back(name, std::move(value));
  }
  return absl::OkStatus();
}

absl::Status CheckRequestedOutputs(const ModelInferRequest& request,
                                   const ModelDescription& model) {
  std::set<absl::string_view> seen;
  for (const ModelInferRequest::InferRequestedOutputTensor& output : request.outputs()) {
    const std::string& name = output.name();
    if (absl::c_none_of(model.outputs, [&](const TensorSpec& spec) { return spec.name == name; })) {
      return Invalid("got unknown output ", Quote(name), ", expected ", NamesOf(model.outputs));
    }
    if (!seen.insert(name).second) return Invalid(name, ": requested twice, expected once");
    LANEWISE_RETURN_IF_ERROR(InContext(name, CheckNoExtension(output.parameters())));
  }
  return absl::OkStatus();
}

absl::Status EncodeReply(const ModelInferRequest& request, Reply& reply,
                         inference::ModelInferResponse& response) {
  response.set_model_name(request.model_name());
  response.set_model_version(kModelVersion);
  (*response.mutable_parameters())["fingerprint"].set_string_param(reply.fingerprint);
  response.set_id(request.id());
  (*response.mutable_parameters())["queue_us"].set_int64_param(reply.queue_us);
  (*response.mutable_parameters())["compute_us"].set_int64_param(reply.compute_us);
  if (reply.seed) (*response.mutable_parameters())["seed"].set_int64_param(*reply.seed);
  if (request.outputs().empty()) {
    for (NamedTensor& output : reply.outputs) AddOutput(output, response);
  }
  for (const ModelInferRequest::InferRequestedOutputTensor& wanted : request.outputs()) {
    const auto output = absl::c_find_if(
        reply.outputs, [&](const NamedTensor& each) { return each.name == wanted.name(); });
    if (output == reply.outputs.end() && reply.more) continue;  // It comes with the last part.
    if (output == reply.outputs.end())
      return Invalid(wanted.name(), ": this call does not produce it; see the model's parameters");
    AddOutput(*output, response);
  }
  return absl::OkStatus();
}

}  // namespace lanewise
