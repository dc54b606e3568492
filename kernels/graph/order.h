// Checks how a graph's operators are wired, and puts them in an order in which they can run.
#pragma once

#include "absl/status/status.h"
#include "kernels/graph/spec.h"

namespace lanewise::graph {

// Checks how a graph's operators are wired, and sorts them into an order in which they can run. It
// keeps the file's order where it can, unless that interleaves branches, and drops the operators
// that no output depends on. Refuses a cycle, a value that is made twice or never, and a graph
// beyond the limits of GraphSpec.
absl::Status PutInOrder(GraphSpec& spec);

// An operator's name or, if it has none, the name of its first result.
const std::string& NameOf(const OperatorSpec& spec);
// How errors refer to an operator, such as `Conv "/dec/conv_pre"`.
std::string LabelOf(const OperatorSpec& spec);

}  // namespace lanewise::graph
