// What an ONNX file means, as a short text for its fingerprint.
#pragma once

#include <string>

#include "kernels/graph/spec.h"

namespace lanewise {

// It does not depend on where the tensors are stored, on the nodes' own names or on any metadata.
std::string DigestOf(const graph::GraphSpec& spec);

}  // namespace lanewise
