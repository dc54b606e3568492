// The kinds of step that a chain (chain.h) is made of. Every value is f32 rows of channels.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/isa/isa.h"
#include "kernels/ops/conv/conv.h"
#include "kernels/ops/dense/dense.h"
#include "kernels/ops/depthwise/depthwise.h"
#include "kernels/ops/elementwise/kernel_table.h"
#include "kernels/ops/heads/heads.h"
#include "kernels/ops/reduce/kernel_table.h"
#include "kernels/ops/sparse/sparse.h"

namespace lanewise {

// input * weight + bias. Each of the two has a value for every channel, or is empty.
struct ScaleStep {
  std::vector<float> weight = {};
  std::vector<float> bias = {};
};

struct NormStep {
  bool centred;  // A layer norm if so, and otherwise an RMS norm.
  double epsilon;
  ScaleStep affine = {};
};

// activation(input) * operand, or with `swap`, input * activation(operand). Without an operand, the
// two are the halves of the input.
struct GateStep {
  Activation activation = Activation::kNone;
  bool swap = false;
};

// input + operand.
struct ResidualStep {};

struct ElementwiseStep {
  ElementwiseOp op;
  std::optional<double> scalar = std::nullopt;  // In place of an operand.
};

// The input times the operand, where each is a matrix of [L, C] for each item of the batch.
struct MatmulStep {
  bool transpose_a = false;
  bool transpose_b = false;
};

// A Depthwise must be 1-D, with channels last. A Sparse must have the scales that let it take and
// return floats. A ReduceOp reduces over the channels. Heads give each row's argmax, and can only
// be the last step.
using ChainOp = std::variant<Activation, Dense, Depthwise, Sparse, Heads, NormStep, GateStep,
                             ScaleStep, ResidualStep, ElementwiseStep, ReduceOp, MatmulStep, Conv>;

struct ChainStep {
  ChainOp op;
  std::string input = {};               // A value's name. By default, the previous step's result.
  std::string operand = {};             // The name of a second value, if the op takes one.
  std::vector<std::string> names = {};  // Names for the result. A later step may reuse one.
  std::string label = {};               // For errors. By default "steps[N]".
};

struct ChainOptions {
  static constexpr int kMaxSteps = 4096;
  static constexpr int kMaxExtraValues = 16;  // The most `inputs`, and the most `outputs`.
  static constexpr int64_t kMaxWidth = int64_t{1} << 24;

  struct Input {
    std::string name;
    int64_t width;
  };

  Isa isa = BestIsa();
  bool channels_first = false;  // Inputs and outputs are [B, C, L].
  // The channels of x. By default, what the weights imply.
  std::optional<int64_t> width = std::nullopt;
  std::vector<Input> inputs = {};         // Besides "x".
  std::vector<std::string> outputs = {};  // Besides the last step's result.
};

}  // namespace lanewise
