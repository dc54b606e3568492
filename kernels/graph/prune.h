// The last step of building a graph: it drops whatever no output needs.
#pragma once

#include <vector>

#include "kernels/graph/graph.h"

namespace lanewise::graph {

// The last stage of building a graph. It drops the instructions that no output needs, finds each
// value's last use, and renumbers the values that remain. The first `inputs` values keep their ids.
void Prune(int inputs, std::vector<Instruction>& instructions, std::vector<Value>& values,
           std::vector<int>& outputs);

}  // namespace lanewise::graph
