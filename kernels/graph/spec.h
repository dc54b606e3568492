// A graph as a file describes it, in ONNX's terms but free of its format. server/models/onnx reads
// one from a file, and Graph::Build (graph.h) makes it runnable.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/base/tensor.h"

namespace lanewise::graph {

// An attribute's value. std::monostate stands for a kind that no operator here reads, such as a
// loop's body. A list of strings is stored as one string, with spaces between them.
using Attribute =
    std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>, Tensor>;

struct OperatorSpec {
  std::string op;
  std::string name = {};
  // The names of values. An empty name stands for an optional one that is left out.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::map<std::string, Attribute> attributes = {};
  // Set for an operator from a branch of an If. It then has one more input, a bool, and runs only
  // if that is true.
  bool conditional = false;
};

// One of the graph's inputs or outputs.
struct ValueSpec {
  struct Dimension {
    int64_t size = -1;      // -1 allows any size.
    std::string name = {};  // Axes of the inputs that have the same name must be equally long.
  };

  std::string name;
  std::optional<DType> dtype = std::nullopt;  // An input must have one.
  std::optional<std::vector<Dimension>> shape = std::nullopt;
};

struct GraphSpec {
  static constexpr int kOldestOpset = 11;
  static constexpr int kNewestOpset = 29;
  static constexpr int kMaxOperators = 100'000;
  // The most inputs of one operator, and the most outputs.
  static constexpr int kMaxOperands = 1024;
  static constexpr int kMaxInputs = 64;  // The most inputs of the graph, and the most outputs.

  int64_t opset = kNewestOpset;
  std::vector<ValueSpec> inputs = {};
  std::vector<ValueSpec> outputs = {};
  std::vector<NamedTensor> constants = {};
  std::vector<OperatorSpec> operators = {};  // In any order.
  // The values that have a type which Lanewise lacks, such as "string": from each one's name to
  // that type.
  std::map<std::string, std::string> lacking_types = {};
  std::map<std::string, std::string> metadata = {};  // The file's notes, which change no result.
};

}  // namespace lanewise::graph
