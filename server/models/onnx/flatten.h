// Turns a model's graph into one flat list of nodes.
//
// A call of a local function is replaced by the function's body. The branches of an If are written
// out before it, and it keeps only the job of picking their results (kernels/graph/nodes/branch.h).
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "onnx/onnx.pb.h"

namespace lanewise {

inline bool IsOwnDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// It may take the node's contents. A `conditional` node has its condition as one more input.
using NodeSink = absl::FunctionRef<absl::Status(onnx::NodeProto& node, bool conditional)>;

absl::Status Flatten(onnx::ModelProto& model, NodeSink sink);

}  // namespace lanewise
