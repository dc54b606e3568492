// The first two stages of ReadOnnx: from a file's bytes to its message, and from that to a flat
// list of nodes.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "onnx/onnx.pb.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// Parses the file, and reads its external data into the message. The limits are checked before
// anything is parsed. The error says if the file is cut off, or is not ONNX.
absl::StatusOr<onnx::ModelProto> ParseOnnx(const OnnxSource& source);

// Whether a node with this domain is one of ONNX's standard operators.
inline bool IsOwnDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// Receives each node of the flat graph, and may move its contents. A `conditional` node has its
// condition as one more input.
using NodeSink = absl::FunctionRef<absl::Status(onnx::NodeProto& node, bool conditional)>;

// Turns a model's graph into one flat list of nodes. A call of a local function is replaced by the
// function's body. Both branches of an If are written out before it, and the If then only picks
// their results (kernels/graph/nodes/branch.h).
absl::Status Flatten(onnx::ModelProto& model, NodeSink sink);

}  // namespace lanewise
