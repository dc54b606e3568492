// Recognises computations that exporters write out step by step, such as a layer norm, and puts one
// operator in place of their last step. The steps before it go away if nothing else reads them.
#pragma once

#include <vector>

#include "kernels/graph/spec.h"
#include "kernels/graph/value.h"

namespace lanewise::graph {

// An operator whose inputs are numbered. A pattern changes the last one of its steps.
struct Wiring {
  OperatorSpec spec;
  std::vector<int> inputs;
  bool from_pattern = false;  // Its op may then be one that no file can name.
};

// What is known of the values before that step, by their numbers.
struct Known {
  const std::vector<Value>& values;          // A constant has its data.
  const std::vector<const Wiring*>& makers;  // Null for an input or a constant.
  const std::vector<ValueSpec>& inputs;
};

void ApplyPatterns(const Known& known, Wiring& last);

}  // namespace lanewise::graph
