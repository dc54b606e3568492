// Reads an ONNX file as it was published, with ONNX's own schema. Errors leave naming it to the
// caller.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/graph/spec.h"
#include "server/models/onnx/source.h"

namespace lanewise {

// Reads the file's graph. Constant nodes become constants, external data is read in, and functions
// and branches are written out.
absl::StatusOr<graph::GraphSpec> ReadOnnx(const OnnxSource& source);

// Returns the model as one ONNX file with no external data, which is what an upload needs.
absl::StatusOr<std::string> SelfContainedOnnx(const OnnxSource& source);

// Hashes what an ONNX file computes, for its fingerprint. The result does not depend on where the
// tensors are stored, on the nodes' own names or on any metadata.
std::string DigestOf(const graph::GraphSpec& spec);

}  // namespace lanewise
