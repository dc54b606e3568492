#include "client/codec.h"

#include "proto/wire.h"

namespace lanewise {
namespace {

// A request with the fields that every op with weights has.
template <typename Request, typename Call>
Request RequestFor(absl::string_view model, const Call& input) {
  Request request;
  request.set_model(std::string(model));
  request.set_fingerprint(input.fingerprint);
  if constexpr (requires { input.x; }) CopyToWire(input.x, *request.mutable_x());
  if constexpr (requires { input.output_dtype; }) {
    if (input.output_dtype) request.set_output_dtype(ToWire(*input.output_dtype));
  }
  if constexpr (requires { input.state; }) {
    request.set_stream(input.stream);
    request.set_state(std::string(input.state));
    request.set_final(input.final);
  }
  return request;
}

// What heads and predictors share.
template <typename Call, typename Request>
void SetPicking(const Call& input, bool may_draw, Request& request) {
  request.mutable_banned()->Assign(input.banned.begin(), input.banned.end());
  if (input.top_k) request.set_top_k(*input.top_k);
  const Sampling& sampling = input.sampling;
  if (sampling.temperature) request.set_temperature(*sampling.temperature);
  if (sampling.top_p) request.set_top_p(*sampling.top_p);
  // The client chooses the seed, so that a retry repeats the first attempt.
  if (may_draw) request.set_seed(sampling.seed ? *sampling.seed : FreshSeed());
  if (sampling.counter) CopyToWire(*sampling.counter, *request.mutable_counter());
  if (input.forced) CopyToWire(*input.forced, *request.mutable_forced());
  request.set_logits(input.logits);
}

absl::Status Take(v1::Tensor* message, Tensor& tensor) {
  LANEWISE_ASSIGN_OR_RETURN(tensor, TakeTensor(*message));
  return absl::OkStatus();
}

template <typename Response, typename Result>
absl::Status TakeCommon(Response* response, Result& result) {
  result.timing = {.queue_us = response->queue_us(), .compute_us = response->compute_us()};
  if constexpr (requires { result.fingerprint; })
    result.fingerprint = std::move(*response->mutable_fingerprint());
  if constexpr (requires { result.state; }) result.state = std::move(*response->mutable_state());
  if constexpr (requires { result.seed; }) {
    if (response->has_seed()) result.seed = response->seed();
  }
  if constexpr (requires { result.logits; }) {
    if (response->has_logits()) return Take(response->mutable_logits(), result.logits.emplace());
  }
  if constexpr (requires { result.y; }) return Take(response->mutable_y(), result.y);
  return absl::OkStatus();
}

}  // namespace

EncodedRequest Encode(absl::string_view model, const HeadArgmaxCall& input) {
  auto request = RequestFor<v1::HeadArgmaxRequest>(model, input);
  request.mutable_heads()->Assign(input.heads.begin(), input.heads.end());
  if (input.repetition_penalty) request.set_repetition_penalty(*input.repetition_penalty);
  if (input.history) CopyToWire(*input.history, *request.mutable_history());
  request.set_embed(input.embed);
  SetPicking(input, input.sampling.draws(), request);
  return EncodedRequest(request);
}
absl::Status Decode(v1::StreamResponse& response, HeadArgmaxResult& result) {
  v1::HeadArgmaxResponse* picks = response.mutable_head_argmax();
  LANEWISE_RETURN_IF_ERROR(Take(picks->mutable_index(), result.index));
  LANEWISE_RETURN_IF_ERROR(Take(picks->mutable_score(), result.score));
  if (picks->has_embedding())
    LANEWISE_RETURN_IF_ERROR(Take(picks->mutable_embedding(), result.embedding.emplace()));
  return TakeCommon(picks, result);
}

EncodedRequest Encode(absl::string_view model, const PredictFrameCall& input) {
  auto request = RequestFor<v1::PredictFrameRequest>(model, input);
  CopyToWire(input.first_code, *request.mutable_first_code());
  SetPicking(input, /*may_draw=*/true, request);
  return EncodedRequest(request);
}
absl::Status Decode(v1::StreamResponse& response, PredictFrameResult& result) {
  v1::PredictFrameResponse* frame = response.mutable_predict_frame();
  LANEWISE_RETURN_IF_ERROR(Take(frame->mutable_codes(), result.codes));
  LANEWISE_RETURN_IF_ERROR(Take(frame->mutable_embedding(), result.embedding));
  return TakeCommon(frame, result);
}

EncodedRequest Encode(absl::string_view model, const DenseCall& input) {
  auto request = RequestFor<v1::DenseRequest>(model, input);
  if (input.residual) CopyToWire(*input.residual, *request.mutable_residual());
  return EncodedRequest(request);
}
absl::Status Decode(v1::StreamResponse& response, DenseResult& result) {
  return TakeCommon(response.mutable_dense(), result);
}

EncodedRequest Encode(absl::string_view model, const DepthwiseConvCall& input) {
  return EncodedRequest(RequestFor<v1::DepthwiseConvRequest>(model, input));
}
absl::Status Decode(v1::StreamResponse& response, DepthwiseConvResult& result) {
  return TakeCommon(response.mutable_depthwise_conv(), result);
}

EncodedRequest Encode(absl::string_view model, const ChainCall& input) {
  return EncodedRequest(RequestFor<v1::ChainRequest>(model, input));
}
absl::Status Decode(v1::StreamResponse& response, ChainResult& result) {
  return TakeCommon(response.mutable_chain(), result);
}

EncodedRequest Encode(absl::string_view model, const SparseMatmulCall& input) {
  auto request = RequestFor<v1::SparseMatmulRequest>(model, input);
  if (input.sums) CopyToWire(*input.sums, *request.mutable_sums());
  if (input.x_scale) request.set_x_scale(*input.x_scale);
  if (input.x_zero_point) request.set_x_zero_point(*input.x_zero_point);
  if (input.y_scale) request.set_y_scale(*input.y_scale);
  if (input.y_zero_point) request.set_y_zero_point(*input.y_zero_point);
  return EncodedRequest(request);
}
absl::Status Decode(v1::StreamResponse& response, SparseMatmulResult& result) {
  return TakeCommon(response.mutable_sparse_matmul(), result);
}

v1::RunRequest RunRequestFor(absl::string_view model, const RunCall& input) {
  auto request = RequestFor<v1::RunRequest>(model, input);
  request.set_default_seed(input.default_seed ? *input.default_seed : FreshSeed());
  for (const auto& [name, tensor] : input.inputs) {
    v1::NamedTensor& message = *request.add_inputs();
    message.set_name(name);
    CopyToWire(tensor, *message.mutable_tensor());
  }
  for (const auto& [name, value] : input.parameters) {
    (*request.mutable_parameters())[name] = ToWire(value);
  }
  return request;
}

bool AsksForParts(const RunCall& input) {
  const auto parts = input.parameters.find("parts");
  return parts != input.parameters.end() && parts->second == Parameter(true);
}

// A shared stream takes one reply for each call, and may send a call twice. It would mistake the
// first part for the whole, and repeat a sequence's chunk.
EncodedRequest Encode(absl::string_view model, const RunCall& input) {
  EncodedRequest request(RunRequestFor(model, input));
  if (AsksForParts(input))
    request.status = Invalid("parts: need a stream of their own, which RunParts opens");
  if (input.parameters.contains("sequence_id"))
    request.status = Invalid("sequence_id: needs a stream of its own, which OpenSequence opens");
  return request;
}
absl::Status Decode(v1::StreamResponse& response, RunResult& result) {
  if (!response.has_run()) return Invalid("it answers another kind of call");
  for (v1::NamedTensor& message : *response.mutable_run()->mutable_outputs()) {
    result.outputs.push_back({message.name()});
    LANEWISE_RETURN_IF_ERROR(Take(message.mutable_tensor(), result.outputs.back().tensor));
  }
  return TakeCommon(response.mutable_run(), result);
}
absl::Status Decode(v1::StreamResponse& response, Part& result) {
  result.last = !response.run().more();
  LANEWISE_RETURN_IF_ERROR(Decode(response, static_cast<RunResult&>(result)));
  return result.outputs.empty() ? Invalid("it has no output") : absl::OkStatus();
}

EncodedRequest Encode(const ElementwiseCall& input) {
  v1::ElementwiseRequest request;
  request.set_op(input.op);
  CopyToWire(input.a, *request.mutable_a());
  if (input.b) CopyToWire(*input.b, *request.mutable_b());
  if (input.scalar) request.set_scalar(*input.scalar);
  return EncodedRequest(request);
}

EncodedRequest Encode(const ReduceCall& input) {
  v1::ReduceRequest request;
  request.set_op(input.op);
  request.set_whole(input.whole);
  CopyToWire(input.a, *request.mutable_a());
  if (input.b) CopyToWire(*input.b, *request.mutable_b());
  if (input.threshold) request.set_threshold(*input.threshold);
  return EncodedRequest(request);
}

EncodedRequest Encode(const MatmulCall& input) {
  v1::MatmulRequest request;
  CopyToWire(input.a, *request.mutable_a());
  CopyToWire(input.b, *request.mutable_b());
  request.set_transpose_a(input.transpose_a);
  request.set_transpose_b(input.transpose_b);
  request.set_column_major(input.column_major);
  return EncodedRequest(request);
}

absl::Status Decode(v1::StreamResponse& response, TensorResult& result) {
  if (response.has_elementwise()) return TakeCommon(response.mutable_elementwise(), result);
  if (response.has_reduce()) return TakeCommon(response.mutable_reduce(), result);
  return TakeCommon(response.mutable_matmul(), result);
}

}  // namespace lanewise
