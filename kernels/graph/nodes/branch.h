// How ONNX's If runs. The reader (server/models/onnx) puts the operators of both branches among the
// graph's own, each with the condition under which it runs. The If operator itself only picks one
// branch's results.
#pragma once

#include "kernels/graph/operator.h"

namespace lanewise::graph {

// Wraps an operator so that it takes one more input, a condition, and does nothing unless that is
// true.
Operator Conditional(Operator op);

}  // namespace lanewise::graph
