// Checks how a graph's operators are wired, and puts them in an order in which they can run.
#pragma once

#include "absl/status/status.h"
#include "kernels/graph/spec.h"

namespace lanewise::graph {

// Keeps the file's order where it can, unless that interleaves branches, and drops the operators
// that no output depends on. Refuses a cycle, a value that is made twice or never, and a graph
// beyond the limits of GraphSpec.
absl::Status PutInOrder(GraphSpec& spec);

// Its own, or else that of its first result.
const std::string& NameOf(const OperatorSpec& spec);
// `Conv "/dec/conv_pre"`, for errors.
std::string LabelOf(const OperatorSpec& spec);

}  // namespace lanewise::graph
