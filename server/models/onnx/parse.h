// From an ONNX file's bytes to its message, with every tensor's elements in the message.
#pragma once

#include "absl/status/statusor.h"
#include "onnx/onnx.pb.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// Says so if the file is cut off or is something else, and checks the limits before it parses.
absl::StatusOr<onnx::ModelProto> ParseOnnx(const OnnxSource& source);

}  // namespace lanewise
