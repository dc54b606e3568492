#include <algorithm>

#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "proto/wire.h"
#include "server/rpc/protocols/exchange.h"

namespace lanewise {
namespace {

using Outputs = std::vector<NamedTensor>;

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

// Each RPC has an AddArguments and, unless it gives only y and a state, a MoveOutputs. What they
// all share is in DecodeAny and EncodeAny.

template <typename Response>
void MoveOutputs(Outputs& outputs, Response& response) {
  MoveToWire(std::move(outputs[0].tensor), *response.mutable_y());
  if constexpr (requires { response.state(); })
    response.set_state(std::move(outputs.back().tensor.bytes));
}

// What heads and predictors share.
template <typename Request>
absl::Status AddPicking(const Request& request, Call& call) {
  AddList("banned", request.banned(), call);
  if (request.has_top_k()) call.parameters.emplace_back("top_k", int64_t{request.top_k()});
  if (request.has_temperature()) call.parameters.emplace_back("temperature", request.temperature());
  if (request.has_top_p()) call.parameters.emplace_back("top_p", request.top_p());
  if (request.has_seed()) call.parameters.emplace_back("seed", request.seed());
  if (request.logits()) call.parameters.emplace_back("logits", true);
  if (request.has_counter()) LANEWISE_RETURN_IF_ERROR(AddInput("counter", request.counter(), call));
  return request.has_forced() ? AddInput("forced", request.forced(), call) : absl::OkStatus();
}
template <typename Response>
void MoveLogitsAndEmbedding(Outputs& outputs, Response& response) {
  for (auto& [name, tensor] : outputs) {
    if (name == "logits") {
      MoveToWire(std::move(tensor), *response.mutable_logits());
    } else if (name == "embedding") {
      MoveToWire(std::move(tensor), *response.mutable_embedding());
    }
  }
}

absl::Status AddArguments(const v1::HeadArgmaxRequest& request, Call& call) {
  call.op = "heads";
  AddList("heads", request.heads(), call);
  if (request.has_repetition_penalty())
    call.parameters.emplace_back("repetition_penalty", request.repetition_penalty());
  if (request.has_history()) LANEWISE_RETURN_IF_ERROR(AddInput("history", request.history(), call));
  if (!request.embed().empty()) call.parameters.emplace_back("embed", request.embed());
  return AddPicking(request, call);
}
void MoveOutputs(Outputs& outputs, v1::HeadArgmaxResponse& response) {
  MoveToWire(std::move(outputs[0].tensor), *response.mutable_index());
  MoveToWire(std::move(outputs[1].tensor), *response.mutable_score());
  MoveLogitsAndEmbedding(outputs, response);
}

absl::Status AddArguments(const v1::PredictFrameRequest& request, Call& call) {
  call.op = "predictor";
  if (request.has_first_code())
    LANEWISE_RETURN_IF_ERROR(AddInput("first_code", request.first_code(), call));
  return AddPicking(request, call);
}
void MoveOutputs(Outputs& outputs, v1::PredictFrameResponse& response) {
  MoveToWire(std::move(outputs[0].tensor), *response.mutable_codes());
  MoveLogitsAndEmbedding(outputs, response);
}

absl::Status AddArguments(const v1::DenseRequest& request, Call& call) {
  call.op = "dense";
  if (request.has_residual())
    LANEWISE_RETURN_IF_ERROR(AddInput("residual", request.residual(), call));
  return AddOutputType(request.output_dtype(), call);
}

template <typename Request>
absl::Status AddChunk(absl::string_view op, const Request& request, Call& call) {
  call.op = op;
  call.inputs.emplace_back("state",
                           TensorView{DType::kU8, {std::ssize(request.state())}, request.state()});
  call.parameters = {{"stream", request.stream()}, {"final", request.final()}};
  return AddOutputType(request.output_dtype(), call);
}
absl::Status AddArguments(const v1::DepthwiseConvRequest& request, Call& call) {
  return AddChunk("depthwise", request, call);
}
absl::Status AddArguments(const v1::ChainRequest& request, Call& call) {
  return AddChunk("chain", request, call);
}

absl::Status AddArguments(const v1::SparseMatmulRequest& request, Call& call) {
  call.op = "sparse";
  if (request.has_sums()) LANEWISE_RETURN_IF_ERROR(AddInput("sums", request.sums(), call));
  if (request.has_x_scale()) call.parameters.emplace_back("x_scale", request.x_scale());
  if (request.has_y_scale()) call.parameters.emplace_back("y_scale", request.y_scale());
  if (request.has_x_zero_point())
    call.parameters.emplace_back("x_zero_point", int64_t{request.x_zero_point()});
  if (request.has_y_zero_point())
    call.parameters.emplace_back("y_zero_point", int64_t{request.y_zero_point()});
  return AddOutputType(request.output_dtype(), call);
}

absl::Status AddArguments(const v1::ElementwiseRequest& request, Call& call) {
  call.model = "lanewise.elementwise";
  call.parameters.emplace_back("op", request.op());
  if (request.has_scalar()) call.parameters.emplace_back("scalar", request.scalar());
  return absl::OkStatus();
}

absl::Status AddArguments(const v1::ReduceRequest& request, Call& call) {
  call.model = "lanewise.reduce";
  call.parameters = {{"op", request.op()}, {"whole", request.whole()}};
  if (request.has_threshold()) call.parameters.emplace_back("threshold", request.threshold());
  return absl::OkStatus();
}

absl::Status AddArguments(const v1::MatmulRequest& request, Call& call) {
  call.model = "lanewise.matmul";
  call.parameters = {{"transpose_a", request.transpose_a()},
                     {"transpose_b", request.transpose_b()},
                     {"column_major", request.column_major()}};
  return absl::OkStatus();
}

absl::Status AddArguments(const v1::RunRequest& request, Call& call) {
  LANEWISE_RETURN_IF_ERROR(CheckArgumentCounts(request.inputs_size(), request.parameters_size()));
  if (request.has_default_seed()) call.default_seed = request.default_seed();
  for (const v1::NamedTensor& input : request.inputs()) {
    LANEWISE_RETURN_IF_ERROR(AddInput(input.name(), input.tensor(), call));
  }
  for (const auto& [name, message] : request.parameters()) {
    LANEWISE_ASSIGN_OR_RETURN(Parameter value, InContext(QuoteIfOdd(name), FromWire(message)));
    call.parameters.emplace_back(name, std::move(value));
  }
  return absl::OkStatus();
}
void MoveOutputs(Outputs& outputs, v1::RunResponse& response) {
  for (NamedTensor& output : outputs) {
    v1::NamedTensor& message = *response.add_outputs();
    message.set_name(output.name);
    MoveToWire(std::move(output.tensor), *message.mutable_tensor());
  }
}

template <typename Request>
absl::Status DecodeAny(Request& request, Call& call) {
  if constexpr (requires { request.model(); }) {
    call.model = request.model();
    call.fingerprint = request.fingerprint();
  }
  if constexpr (requires { request.x(); }) {
    if (request.has_x()) LANEWISE_RETURN_IF_ERROR(AddInput("x", request.x(), call));
  }
  LANEWISE_RETURN_IF_ERROR(AddArguments(request, call));
  if constexpr (requires { request.a(); }) {
    if (request.has_a()) {
      call.spare_a = request.mutable_a()->mutable_data();
      LANEWISE_RETURN_IF_ERROR(AddInput("a", request.a(), call));
    }
    if (request.has_b()) LANEWISE_RETURN_IF_ERROR(AddInput("b", request.b(), call));
  }
  return absl::OkStatus();
}

template <typename Response>
void EncodeAny(Reply& reply, Response& response) {
  response.set_queue_us(reply.queue_us);
  response.set_compute_us(reply.compute_us);
  if constexpr (requires { response.fingerprint(); }) response.set_fingerprint(reply.fingerprint);
  if constexpr (requires { response.seed(); }) {
    if (reply.seed) response.set_seed(*reply.seed);
  }
  if constexpr (requires { response.more(); }) response.set_more(reply.more);
  MoveOutputs(reply.outputs, response);
}

template <typename Request, typename TypedResponse>
class UnaryExchange final : public Exchange {
 public:
  google::protobuf::Message& request() override { return request_; }
  absl::Status Decode(Call& call) override { return DecodeAny(request_, call); }
  absl::StatusOr<Response> Encode(Reply& reply) override {
    auto response = std::make_unique<TypedResponse>();
    EncodeAny(reply, *response);
    return response;
  }

 private:
  Request request_;
};

class StreamExchange final : public Exchange {
 public:
  google::protobuf::Message& request() override { return request_; }

  absl::Status Decode(Call& call) override {
    return WithCall([&](auto& request, auto /*response_in*/) { return DecodeAny(request, call); });
  }

  std::optional<Clock::duration> timeout() const override {
    if (request_.timeout_ms() == 0) return std::nullopt;
    return std::chrono::milliseconds(request_.timeout_ms());
  }

  absl::StatusOr<Response> Encode(Reply& reply) override {
    auto response = NewResponse();
    LANEWISE_RETURN_IF_ERROR(WithCall([&](const auto& /*request*/, auto response_in) {
      EncodeAny(reply, *((*response).*response_in)());
      return absl::OkStatus();
    }));
    return response;
  }

  Response EncodeFailure(const absl::Status& status) override {
    auto response = NewResponse();
    response->mutable_error()->set_code(static_cast<int>(status.code()));
    response->mutable_error()->set_message(std::string(status.message()));
    return response;
  }

 private:
  std::unique_ptr<v1::StreamResponse> NewResponse() const {
    auto response = std::make_unique<v1::StreamResponse>();
    response->set_id(request_.id());
    return response;
  }

  // Calls body(the request inside, the accessor for its response).
  template <typename Body>
  absl::Status WithCall(const Body& body) {
    switch (request_.call_case()) {
      case v1::StreamRequest::kHeadArgmax:
        return body(*request_.mutable_head_argmax(), &v1::StreamResponse::mutable_head_argmax);
      case v1::StreamRequest::kDense:
        return body(*request_.mutable_dense(), &v1::StreamResponse::mutable_dense);
      case v1::StreamRequest::kDepthwiseConv:
        return body(*request_.mutable_depthwise_conv(),
                    &v1::StreamResponse::mutable_depthwise_conv);
      case v1::StreamRequest::kSparseMatmul:
        return body(*request_.mutable_sparse_matmul(), &v1::StreamResponse::mutable_sparse_matmul);
      case v1::StreamRequest::kChain:
        return body(*request_.mutable_chain(), &v1::StreamResponse::mutable_chain);
      case v1::StreamRequest::kPredictFrame:
        return body(*request_.mutable_predict_frame(), &v1::StreamResponse::mutable_predict_frame);
      case v1::StreamRequest::kElementwise:
        return body(*request_.mutable_elementwise(), &v1::StreamResponse::mutable_elementwise);
      case v1::StreamRequest::kReduce:
        return body(*request_.mutable_reduce(), &v1::StreamResponse::mutable_reduce);
      case v1::StreamRequest::kMatmul:
        return body(*request_.mutable_matmul(), &v1::StreamResponse::mutable_matmul);
      case v1::StreamRequest::kRun:
        return body(*request_.mutable_run(), &v1::StreamResponse::mutable_run);
      case v1::StreamRequest::CALL_NOT_SET:
        break;
    }
    return Invalid("the message holds no call that this server knows");
  }

  v1::StreamRequest request_;
};

template <typename Request, typename Response>
RunMethod Unary(const char* name) {
  return {absl::StrCat("/lanewise.v1.Lanewise/", name), RunMethod::Kind::kUnary,
          Begin<UnaryExchange<Request, Response>>};
}

}  // namespace

std::vector<RunMethod> LanewiseMethods() {
  return {Unary<v1::HeadArgmaxRequest, v1::HeadArgmaxResponse>("HeadArgmax"),
          Unary<v1::DenseRequest, v1::DenseResponse>("Dense"),
          Unary<v1::DepthwiseConvRequest, v1::DepthwiseConvResponse>("DepthwiseConv"),
          Unary<v1::SparseMatmulRequest, v1::SparseMatmulResponse>("SparseMatmul"),
          Unary<v1::ChainRequest, v1::ChainResponse>("Chain"),
          Unary<v1::PredictFrameRequest, v1::PredictFrameResponse>("PredictFrame"),
          Unary<v1::ElementwiseRequest, v1::ElementwiseResponse>("Elementwise"),
          Unary<v1::ReduceRequest, v1::ReduceResponse>("Reduce"),
          Unary<v1::MatmulRequest, v1::MatmulResponse>("Matmul"),
          Unary<v1::RunRequest, v1::RunResponse>("Run"),
          {"/lanewise.v1.Lanewise/Stream", RunMethod::Kind::kStream, Begin<StreamExchange>}};
}

}  // namespace lanewise
