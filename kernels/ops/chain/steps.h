// What a chain is made of. Every value is f32 rows of channels.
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

// input * weight + bias. Each is [C], or empty.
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

// A Depthwise is 1-D, with channels last. A Sparse has the scales to take and give floats. A
// ReduceOp is over the channels. Heads give each row's argmax, and only as the last step.
using ChainOp = std::variant<Activation, Dense, Depthwise, Sparse, Heads, NormStep, GateStep,
                             ScaleStep, ResidualStep, ElementwiseStep, ReduceOp, MatmulStep, Conv>;

struct ChainStep {
  ChainOp op;
  std::string input = {};               // A value's name. By default, the result before.
  std::string operand = {};             // The name of a second value, if the op takes one.
  std::vector<std::string> names = {};  // For its result. A name may be given again.
  std::string label = {};               // For errors. By default "steps[N]".
};

struct ChainOptions {
  static constexpr int kMaxSteps = 4096;
  static constexpr int kMaxEnds = 16;  // Further inputs, and further outputs.
  static constexpr int64_t kMaxWidth = int64_t{1} << 24;

  struct Input {
    std::string name;
    int64_t width;
  };

  Isa isa = BestIsa();
  bool channels_first = false;                  // Inputs and outputs are [B, C, L].
  std::optional<int64_t> width = std::nullopt;  // Of x. By default, as the weights imply.
  std::vector<Input> inputs = {};               // Besides "x".
  std::vector<std::string> outputs = {};        // Besides the last step's result.
};

}  // namespace lanewise
