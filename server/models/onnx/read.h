// Reads an ONNX file as it was published, with ONNX's own schema. Errors leave naming it to the
// caller.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/graph/spec.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// Constant nodes become constants, external data is read in, and functions and branches are written
// out.
absl::StatusOr<graph::GraphSpec> ReadOnnx(const OnnxSource& source);

// The same model as one file with no external data, which is what an upload needs.
absl::StatusOr<std::string> SelfContainedOnnx(const OnnxSource& source);

}  // namespace lanewise
