// A whole model as a list of operators, such as a voice from its ONNX file. Read node.h first.
// spec.h has what a graph is built from, and build.cc builds it.
//
// With a seed, a result is the same bits on every instruction set and with any thread count.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/limits.h"
#include "kernels/graph/operator.h"
#include "kernels/graph/spec.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise::graph {

// In place of a value's id: an optional input that is left out.
inline constexpr int kLeftOut = -1;

// One operator of a graph, with the ids of the values that it reads and writes.
struct Instruction {
  Operator op;
  std::string label;        // For errors.
  std::vector<int> inputs;  // Some may be kLeftOut.
  std::vector<int> outputs;
  uint64_t random_stream = 0;
  // Values whose elements no later instruction needs, and which can be freed after this one.
  std::vector<int> last_uses = {};
  std::string kind = {};  // The op's name, such as "Conv".
  std::string name = {};  // The node's name in the file.
};

// Runs one instruction on `values`.
absl::Status Execute(const Instruction& instruction, std::vector<Value>& values, uint64_t seed,
                     Workspace& workspace, Deferred& deferred);

// Immutable, so thread-safe.
class Graph {
 public:
  // Orders the operators, folds constants, and packs the weights. UNIMPLEMENTED lists every
  // operator, attribute and type that the graph needs and Lanewise lacks.
  static absl::StatusOr<Graph> Build(GraphSpec spec, Isa isa = BestIsa());

  // Tensors are in the order of inputs() and outputs(). INVALID_ARGUMENT names the input or the
  // operator at fault; RESOURCE_EXHAUSTED, the limit.
  absl::StatusOr<std::vector<Tensor>> Run(absl::Span<const TensorView> inputs, uint64_t seed,
                                          ThreadPool& pool, const Limits& limits = {}) const;

  // Start is like Run, but with `in_parts` it stops before the last region, so that the first
  // output can be computed piece by piece along its last axis. That works if each of the region's
  // nodes reads only nearby rows, and no other output needs the region.
  struct Started {
    std::unique_ptr<Parts> parts;  // Null if the first output had to be made whole.
    std::vector<Tensor> outputs;   // With parts, the first is empty.
  };
  absl::StatusOr<Started> Start(absl::Span<const TensorView> inputs, uint64_t seed, bool in_parts,
                                ThreadPool& pool, const Limits& limits = {}) const;
  absl::Status CheckInputs(absl::Span<const TensorView> inputs) const;
  // Estimates a call's multiply-adds, for scheduling. The inputs need not have been checked.
  int64_t Work(absl::Span<const TensorView> inputs) const;

  // Every one of these has its `dtype` set.
  const std::vector<ValueSpec>& inputs() const { return inputs_; }
  const std::vector<ValueSpec>& outputs() const { return outputs_; }
  const std::vector<Instruction>& instructions() const { return instructions_; }
  bool random() const;
  int64_t bytes() const;

 private:
  friend class Builder;

  Graph() = default;

  absl::StatusOr<Started> Evaluate(absl::Span<const TensorView> inputs, uint64_t seed,
                                   bool in_parts, Workspace& workspace) const;

  Isa isa_ = Isa::kScalar;
  std::vector<ValueSpec> inputs_;  // Input i is the value with id i.
  std::vector<ValueSpec> outputs_;
  std::vector<int> output_values_;
  std::vector<Value> values_;  // Every value's type, and the elements of the constants.
  std::vector<Instruction> instructions_;
};

}  // namespace lanewise::graph
