// The helpers with which Graph::Build (build.cc) turns a description into instructions, in the
// order in which it uses them. Each group is defined in the file that its heading names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/graph/graph.h"
#include "kernels/graph/spec.h"
#include "kernels/graph/value.h"

namespace lanewise::graph {

// order.cc

// Checks how a graph's operators are wired, and sorts them into an order in which they can run. It
// keeps the file's order where it can, unless that interleaves branches, and drops the operators
// that no output depends on. Refuses a cycle, a value that is made twice or never, and a graph
// beyond the limits of GraphSpec.
absl::Status PutInOrder(GraphSpec& spec);

// An operator's name or, if it has none, the name of its first result.
const std::string& NameOf(const OperatorSpec& spec);
// How errors refer to an operator, such as `Conv "/dec/conv_pre"`.
std::string LabelOf(const OperatorSpec& spec);

// patterns.cc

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

// lacks.cc

// Collects everything that a file needs and Lanewise lacks, so that one error can name it all.
class Lacks {
 public:
  // Records an unsupported operator or, with a `detail`, an unsupported way of using one.
  void AddOperator(const std::string& op, const std::string& detail);
  void AddType(const std::string& type) { ++counts_["the type " + type]; }

  bool empty() const { return counts_.empty(); }
  absl::Status Refusal() const;

 private:
  std::map<std::string, int> counts_;
  bool quantised_ = false;
};

// prune.cc

// The last stage of building a graph. It drops the instructions that no output needs, finds each
// value's last use, and renumbers the values that remain. The first `inputs` values keep their ids.
void Prune(int inputs, std::vector<Instruction>& instructions, std::vector<Value>& values,
           std::vector<int>& outputs);

}  // namespace lanewise::graph
