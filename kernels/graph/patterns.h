// Recognises computations that exporters write out step by step, such as a layer norm, and puts one
// operator in place of their last step. The steps before it go away if nothing else reads them.
#pragma once

#include <vector>

#include "kernels/graph/spec.h"
#include "kernels/graph/value.h"

namespace lanewise::graph {

// An operator with the ids of its input values, while a graph is being built.
struct Wiring {
  OperatorSpec spec;
  std::vector<int> inputs;
  bool from_pattern = false;  // If set, the op may be an internal one that no file can name.
};

// What is known of the values that have been made so far. `values` and `makers` are indexed by id.
struct Known {
  const std::vector<Value>& values;          // A constant has its data.
  const std::vector<const Wiring*>& makers;  // Null for an input or a constant.
  const std::vector<ValueSpec>& inputs;
};

// Recognises computations that exporters write out as many operators, such as a layer norm. If
// `last` is the last operator of one, it is rewritten to do the whole computation. Prune then drops
// the earlier operators, unless something else reads them.
void ApplyPatterns(const Known& known, Wiring& last);

}  // namespace lanewise::graph
