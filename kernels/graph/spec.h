// A graph as a file describes it, in ONNX's terms but free of its format.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/base/tensor.h"

namespace lanewise::graph {

// The first stands for a kind of attribute that no operator here reads, such as a loop's body. A
// list of strings is one string, with spaces between them.
using Attribute =
    std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>, Tensor>;

struct OperatorSpec {
  std::string op;
  std::string name = {};
  // The names of values. An empty name stands for an optional one that is left out.
  std::vector<std::string> inputs = {};
  std::vector<std::string> outputs = {};
  std::map<std::string, Attribute> attributes = {};
  // It is from a branch of an If. It has one more input, a bool, and runs only if that is true.
  bool conditional = false;
};

// One of the graph's inputs or outputs.
struct ValueSpec {
  struct Dimension {
    int64_t size = -1;      // -1 stands for any.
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
  static constexpr int kMaxOperands = 1024;  // Inputs of one operator, and its outputs.
  static constexpr int kMaxInputs = 64;      // Of the graph, and its outputs.

  int64_t opset = kNewestOpset;
  std::vector<ValueSpec> inputs = {};
  std::vector<ValueSpec> outputs = {};
  std::vector<NamedTensor> constants = {};
  std::vector<OperatorSpec> operators = {};  // In any order.
  // By a value's name: a type that it has and a tensor cannot, such as "string".
  std::map<std::string, std::string> lacking_types = {};
  std::map<std::string, std::string> metadata = {};  // The file's notes, which change no result.
};

}  // namespace lanewise::graph
