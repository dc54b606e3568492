// The last step of building a graph: it drops whatever no output needs.
#pragma once

#include <vector>

#include "kernels/graph/graph.h"

namespace lanewise::graph {

// Also finds each value's last use, and numbers the values anew. The first `inputs` of them keep
// their numbers.
void Prune(int inputs, std::vector<Instruction>& instructions, std::vector<Value>& values,
           std::vector<int>& outputs);

}  // namespace lanewise::graph
