// What each op takes and gives. A call borrows its tensors only until the method returns, even an
// asynchronous one.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "kernels/base/parameter.h"
#include "kernels/base/sampling.h"
#include "kernels/base/tensor.h"

namespace lanewise {

// Where the server spent a call's time.
struct Timing {
  int64_t queue_us = 0;
  int64_t compute_us = 0;
};

// A result's fingerprint names the model's weights and options. A call that sets one fails with
// FAILED_PRECONDITION if the model's differs.

struct HeadArgmaxCall {
  using Result = struct HeadArgmaxResult;
  // f32, f16 or bf16: [B, D], shared by the heads, or [B, H, D], where H counts the chosen heads.
  TensorView x;
  std::vector<int32_t> heads = {};   // In the order of the output. Empty means all.
  std::vector<int32_t> banned = {};  // Rows that no head may pick.
  // If set, the outputs gain a last axis of this length, best first. In a draw they gain none, and
  // it is how many rows take part.
  std::optional<int32_t> top_k = std::nullopt;
  std::string fingerprint = {};  // Not last, since callers may give the fields so far by position.
  Sampling sampling = {};
  std::optional<double> repetition_penalty = std::nullopt;
  std::optional<TensorView> history = std::nullopt;  // [T], [B, T] or [B, H, T], padded with -1.
  bool logits = false;
  std::string embed = {};                           // "rows" or "sum".
  std::optional<TensorView> forced = std::nullopt;  // [B, H]: codes to embed instead, or -1.
};

struct HeadArgmaxResult {
  Tensor index;  // int32 [B, H] or [B, H, top_k]
  Tensor score;  // f32, the same shape
  Timing timing;
  std::string fingerprint;
  std::optional<Tensor> logits;     // f32 [B, H, V]
  std::optional<Tensor> embedding;  // f32 [B, H, E], or summed, [B, E]
  // The seed of a draw. Passing it with the same call repeats the picks.
  std::optional<int64_t> seed;
};

// H counts the codes after the first. What is not set comes from the generation config.
struct PredictFrameCall {
  using Result = struct PredictFrameResult;
  TensorView x;           // f32, f16 or bf16 [B, D]: the talker's last hidden state.
  TensorView first_code;  // int32 or int64 [B]
  std::vector<int32_t> banned = {};
  std::optional<int32_t> top_k = std::nullopt;
  Sampling sampling = {};
  bool logits = false;
  std::optional<TensorView> forced = std::nullopt;  // [B, H]: codes to go on from instead, or -1.
  std::string fingerprint = {};
};

struct PredictFrameResult {
  Tensor codes;                  // int32 [B, H]
  Tensor embedding;              // f32 [B, D]: the sum over the frame, the first code included.
  std::optional<Tensor> logits;  // f32 [B, H, V]
  Timing timing;
  std::string fingerprint;
  // The seed of a draw. Passing it with the same call repeats the codes.
  std::optional<int64_t> seed;
};

// Tensors are f32, f16 or bf16.
struct DenseCall {
  using Result = struct DenseResult;
  TensorView x;                                       // [..., K]
  std::optional<TensorView> residual = std::nullopt;  // [..., N]
  std::optional<DType> output_dtype = std::nullopt;   // By default, that of x.
  std::string fingerprint = {};
};

struct DenseResult {
  Tensor y;  // [..., N]
  Timing timing;
  std::string fingerprint;
};

// With none of stream, state and final, x is a whole signal.
struct DepthwiseConvCall {
  using Result = struct DepthwiseConvResult;
  TensorView x;                  // f32, f16 or bf16, in the model's layout.
  bool stream = false;           // x is a chunk of a 1-D signal. Implied by a state.
  absl::string_view state = {};  // From the result for the chunk before. Empty for the first.
  bool final = false;            // x is the last chunk: apply the end padding, and flush.
  std::optional<DType> output_dtype = std::nullopt;  // By default, that of x.
  std::string fingerprint = {};
};

struct DepthwiseConvResult {
  Tensor y;           // It is empty if the chunks so far are too short for an output.
  std::string state;  // Empty unless another chunk is to follow.
  Timing timing;
  std::string fingerprint;
};

// Streaming is as for a convolution. A chain's further inputs and outputs need a RunCall.
struct ChainCall {
  using Result = struct ChainResult;
  TensorView x;
  bool stream = false;
  absl::string_view state = {};
  bool final = false;
  std::optional<DType> output_dtype = std::nullopt;
  std::string fingerprint = {};
};

struct ChainResult : DepthwiseConvResult {};

struct SparseMatmulCall {
  using Result = struct SparseMatmulResult;
  TensorView x;  // uint8, or f32, f16 or bf16 to be quantised, in the model's layout.
  std::optional<TensorView> sums = std::nullopt;  // int32, in the shape of y: raw sums to add.
  // By default, the model's.
  std::optional<double> x_scale = std::nullopt;
  std::optional<int32_t> x_zero_point = std::nullopt;
  std::optional<double> y_scale = std::nullopt;
  std::optional<int32_t> y_zero_point = std::nullopt;
  // By default uint8 with a y_scale, f32 with only an x_scale, or else int32: the raw sums.
  std::optional<DType> output_dtype = std::nullopt;
  std::string fingerprint = {};
};

struct SparseMatmulResult {
  Tensor y;
  Timing timing;
  std::string fingerprint;
};

// The next three ops have no weights, so their calls name no model.

struct TensorResult {
  Tensor y;
  Timing timing;
};

struct ElementwiseCall {
  using Result = TensorResult;
  std::string op;  // "square", "multiply", "add", "subtract", "min" or "max".
  TensorView a;    // f32 or f64.
  // Every op but a square needs one of these two. b has the dtype and the shape of a, except that
  // either may have the shape [], and then stands for every element.
  std::optional<TensorView> b = std::nullopt;
  std::optional<double> scalar = std::nullopt;
};

// An argmax or a count is int64. Marks are uint8, in the shape of a.
struct ReduceCall {
  using Result = TensorResult;
  // "sum", "max", "min", "argmax", "sum_squares", "error_count" or "error_marks".
  std::string op;
  TensorView a;        // f32 or f64.
  bool whole = false;  // Over all of a, rather than its last axis.
  // For the two error ops: the labels, and the threshold, which is 0.5 by default.
  std::optional<TensorView> b = std::nullopt;
  std::optional<double> threshold = std::nullopt;
};

// Leading axes broadcast as in NumPy.
struct MatmulCall {
  using Result = TensorResult;
  TensorView a;  // f32 [..., M, K], or [..., K, M] if it is to be transposed.
  TensorView b;  // f32 [..., K, N], or [..., N, K].
  bool transpose_a = false;
  bool transpose_b = false;
  // The shapes mean the same, but each matrix of a, b and y is stored column by column.
  bool column_major = false;
};

struct RunCall {
  using Result = struct RunResult;
  std::map<std::string, TensorView> inputs;
  std::map<std::string, Parameter> parameters = {};
  std::string fingerprint = {};
  // For a model that draws, if there is no parameter "seed". By default a fresh one.
  std::optional<int64_t> default_seed = std::nullopt;
};

struct RunResult {
  std::vector<NamedTensor> outputs;  // In the model's order.
  Timing timing;
  std::string fingerprint;
  // The seed of a draw, or of a graph with random nodes. Passing it as the parameter "seed" repeats
  // the outputs.
  std::optional<int64_t> seed = std::nullopt;
};

// One reply of a call in parts, or of a sequence. Its first output is the next piece along that
// output's last axis. The last part of a call has the other outputs too.
struct Part : RunResult {
  const Tensor& piece() const { return outputs[0].tensor; }

  bool last = false;
  std::string peer = {};  // The address of the server that made it.
};

struct LiveChunk {
  TensorView codes;   // int32 or int64 [B, Q, frames], with any number of frames, even none.
  bool last = false;  // It ends the sequence.
};

}  // namespace lanewise
