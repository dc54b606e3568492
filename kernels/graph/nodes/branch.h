// If. Both branches' operators stand among the graph's own, each with the condition under which it
// runs, and the If itself only picks one branch's results.
#pragma once

#include "kernels/graph/operator.h"

namespace lanewise::graph {

// The same operator with one more input, a condition. It does nothing unless that is true.
Operator Conditional(Operator op);

}  // namespace lanewise::graph
