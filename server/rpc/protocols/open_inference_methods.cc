#include "kernels/base/status_macros.h"
#include "server/rpc/protocols/exchange.h"
#include "server/rpc/protocols/open_inference_codec.h"

namespace lanewise {
namespace {

class InferExchange : public Exchange {
 public:
  google::protobuf::Message& request() override { return request_; }
  absl::Status Decode(Call& call) override { return DecodeCall(request_, storage_, call); }
  absl::Status Check(const Model& model) const override {
    LANEWISE_RETURN_IF_ERROR(CheckVersion(request_.model_version()));
    return CheckRequestedOutputs(request_, model.description());
  }
  absl::StatusOr<Response> Encode(Reply& reply) override {
    auto response = std::make_unique<inference::ModelInferResponse>();
    LANEWISE_RETURN_IF_ERROR(EncodeReply(request_, reply, *response));
    return response;
  }

 protected:
  const inference::ModelInferRequest& infer_request() const { return request_; }

 private:
  inference::ModelInferRequest request_;
  std::forward_list<std::string> storage_;
};

class StreamInferExchange final : public InferExchange {
 public:
  absl::StatusOr<Response> Encode(Reply& reply) override {
    auto response = NewResponse(/*last=*/!reply.more);
    LANEWISE_RETURN_IF_ERROR(
        EncodeReply(infer_request(), reply, *response->mutable_infer_response()));
    return response;
  }
  // An error on this stream has only a message, so the status code goes at the start of that.
  Response EncodeFailure(const absl::Status& status) override {
    auto response = NewResponse(/*last=*/true);
    response->set_error_message(status.ToString());
    response->mutable_infer_response()->set_id(infer_request().id());
    return response;
  }

 private:
  // Triton's clients learn from this parameter that a request has no more replies to come.
  static std::unique_ptr<inference::ModelStreamInferResponse> NewResponse(bool last) {
    auto response = std::make_unique<inference::ModelStreamInferResponse>();
    auto& parameters = *response->mutable_infer_response()->mutable_parameters();
    parameters["triton_final_response"].set_bool_param(last);
    return response;
  }
};

}  // namespace

std::vector<RunMethod> OpenInferenceMethods() {
  // Triton answers a stream in the order of its requests, and its clients count on that.
  return {
      {"/inference.GRPCInferenceService/ModelInfer", RunMethod::Kind::kUnary, Begin<InferExchange>},
      {"/inference.GRPCInferenceService/ModelStreamInfer", RunMethod::Kind::kOrderedStream,
       Begin<StreamInferExchange>}};
}

}  // namespace lanewise
