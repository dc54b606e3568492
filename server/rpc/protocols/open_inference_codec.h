// Converts Open Inference messages to a Call, and a Reply to Open Inference messages.
#pragma once

#include <forward_list>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "inference/open_inference.pb.h"
#include "server/models/call.h"
#include "server/schedule/submission.h"

namespace lanewise {

// A model has one version.
inline constexpr char kModelVersion[] = "1";
absl::Status CheckVersion(const std::string& version);

// "FP32", "INT32" and so on.
const char* OpenInferenceName(DType dtype);

// The call borrows from `request`, and from `storage` where typed contents had to be narrowed.
absl::Status DecodeCall(const inference::ModelInferRequest& request,
                        std::forward_list<std::string>& storage, Call& call);

// Refuses a requested output that the model lacks, or that is asked for twice or in a special form.
absl::Status CheckRequestedOutputs(const inference::ModelInferRequest& request,
                                   const ModelDescription& model);

// `request` has passed CheckRequestedOutputs.
absl::Status EncodeReply(const inference::ModelInferRequest& request, Reply& reply,
                         inference::ModelInferResponse& response);

}  // namespace lanewise
