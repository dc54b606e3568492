// A whole model as a list of operators, such as a voice from its ONNX file. See node.h first.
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

inline constexpr int kLeftOut = -1;

// An operator, wired to values by their numbers.
struct Instruction {
  Operator op;
  std::string label;        // For errors.
  std::vector<int> inputs;  // Some may be kLeftOut.
  std::vector<int> outputs;
  uint64_t random_stream = 0;
  std::vector<int> last_uses = {};  // Values whose elements nothing after it needs.
  std::string kind = {};            // Its row in the table of operators.
  std::string name = {};            // Its node's, in the file.
};

// Runs one instruction on `values`.
absl::Status Execute(const Instruction& instruction, std::vector<Value>& values, uint64_t seed,
                     Workspace& workspace, Deferred& deferred);

// Immutable, so thread-safe.
class Graph {
 public:
  // Orders the operators, works out at once what is constant, and packs the weights. UNIMPLEMENTED
  // lists every operator, attribute and type that the graph needs and Lanewise lacks.
  static absl::StatusOr<Graph> Build(GraphSpec spec, Isa isa = BestIsa());

  // Tensors are in the order of inputs() and outputs(). INVALID_ARGUMENT names the input or the
  // operator at fault; RESOURCE_EXHAUSTED, the limit.
  absl::StatusOr<std::vector<Tensor>> Run(absl::Span<const TensorView> inputs, uint64_t seed,
                                          ThreadPool& pool, const Limits& limits = {}) const;

  // The same up to where the first output can be made a piece at a time, along its last axis. That
  // is the last region, if each of its nodes reads only nearby rows, and no other output needs it.
  struct Started {
    std::unique_ptr<Parts> parts;  // Null if the first output had to be made whole.
    std::vector<Tensor> outputs;   // With parts, the first is empty.
  };
  absl::StatusOr<Started> Start(absl::Span<const TensorView> inputs, uint64_t seed, bool in_parts,
                                ThreadPool& pool, const Limits& limits = {}) const;
  absl::Status CheckInputs(absl::Span<const TensorView> inputs) const;
  // A guess at how many multiply-adds a call is worth. The inputs may be malformed.
  int64_t Work(absl::Span<const TensorView> inputs) const;

  // Each has its type.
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
  std::vector<ValueSpec> inputs_;  // They are the first values.
  std::vector<ValueSpec> outputs_;
  std::vector<int> output_values_;
  std::vector<Value> values_;  // The types of them all, and the elements of the constants.
  std::vector<Instruction> instructions_;
};

}  // namespace lanewise::graph
