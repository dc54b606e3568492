// Each op's call as a request, and its response as a result.
#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/calls.h"
#include "client/transport.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

EncodedRequest Encode(absl::string_view model, const HeadArgmaxCall& input);
EncodedRequest Encode(absl::string_view model, const DenseCall& input);
EncodedRequest Encode(absl::string_view model, const DepthwiseConvCall& input);
EncodedRequest Encode(absl::string_view model, const SparseMatmulCall& input);
EncodedRequest Encode(absl::string_view model, const ChainCall& input);
EncodedRequest Encode(absl::string_view model, const PredictFrameCall& input);
EncodedRequest Encode(absl::string_view model, const RunCall& input);
EncodedRequest Encode(const ElementwiseCall& input);
EncodedRequest Encode(const ReduceCall& input);
EncodedRequest Encode(const MatmulCall& input);

// Encode refuses a RunCall that asks for parts or names a sequence. Parts and Sequence build their
// requests with this instead.
v1::RunRequest RunRequestFor(absl::string_view model, const RunCall& input);
bool AsksForParts(const RunCall& input);

// These move the tensors out of the response.
absl::Status Decode(v1::StreamResponse& response, HeadArgmaxResult& result);
absl::Status Decode(v1::StreamResponse& response, DenseResult& result);
absl::Status Decode(v1::StreamResponse& response, DepthwiseConvResult& result);
absl::Status Decode(v1::StreamResponse& response, SparseMatmulResult& result);
absl::Status Decode(v1::StreamResponse& response, ChainResult& result);
absl::Status Decode(v1::StreamResponse& response, PredictFrameResult& result);
absl::Status Decode(v1::StreamResponse& response, RunResult& result);
absl::Status Decode(v1::StreamResponse& response, Part& result);
absl::Status Decode(v1::StreamResponse& response, TensorResult& result);

template <typename Result>
absl::StatusOr<Result> Decoded(absl::StatusOr<v1::StreamResponse> response) {
  LANEWISE_RETURN_IF_ERROR(response.status());
  Result result;
  const absl::Status status = Decode(*response, result);
  if (!status.ok()) return absl::InternalError(absl::StrCat("malformed reply: ", status.message()));
  return result;
}

}  // namespace lanewise
