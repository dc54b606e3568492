// The C++ client.
//
//   lanewise::Client client("127.0.0.1:50051");
//   auto picks = client.HeadArgmax("codes", {.x = TensorView::Of<float>(hidden, {1, 1024})});
//   if (picks.ok()) Use(picks->index.values<int32_t>());
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/parameter.h"
#include "kernels/base/tensor.h"
#include "lanewise/v1/service.pb.h"

namespace lanewise {

struct ClientOptions {
  // A call that takes longer fails with DEADLINE_EXCEEDED.
  std::chrono::milliseconds timeout = std::chrono::seconds(60);
};

// Where the server spent a call's time.
struct Timing {
  int64_t queue_us = 0;
  int64_t compute_us = 0;
};

// A result's fingerprint names the model's weights and options. A call that sets one fails with
// FAILED_PRECONDITION if the model's differs.

struct HeadArgmaxCall {
  // f32, f16 or bf16: [B, D], shared by the heads, or [B, H, D], where H counts the chosen heads.
  TensorView x;
  std::vector<int32_t> heads = {};   // In the order of the output. Empty means all.
  std::vector<int32_t> banned = {};  // Rows that no head may pick.
  // If set, the outputs gain a last axis of this length, best first.
  std::optional<int32_t> top_k = std::nullopt;
  std::string fingerprint = {};
};

struct HeadArgmaxResult {
  Tensor index;  // int32 [B, H] or [B, H, top_k]
  Tensor score;  // f32, the same shape
  Timing timing;
  std::string fingerprint;
};

// Tensors are f32, f16 or bf16.
struct DenseCall {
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
  TensorView x;                  // f32, f16 or bf16, in the model's layout.
  bool stream = false;           // x is a chunk of a 1-D signal. Implied by a state.
  absl::string_view state = {};  // From the result for the chunk before. Empty for the first.
  bool final = false;            // x is the last chunk: apply the end padding, and flush.
  std::optional<DType> output_dtype = std::nullopt;  // By default, that of x.
  std::string fingerprint = {};
};

struct DepthwiseConvResult {
  Tensor y;           // A chunk may give no steps yet.
  std::string state;  // Empty unless another chunk is to follow.
  Timing timing;
  std::string fingerprint;
};

struct SparseMatmulCall {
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

struct RunCall {
  std::map<std::string, TensorView> inputs;
  std::map<std::string, Parameter> parameters = {};
  std::string fingerprint = {};
};

struct RunResult {
  std::vector<NamedTensor> outputs;  // In the model's order.
  Timing timing;
  std::string fingerprint;
};

// Thread-safe, and cheap to copy: copies share one connection. Calls block, and fail with the
// server's own status, or with UNAVAILABLE if it cannot be reached.
class Client {
 public:
  // `target` is HOST:PORT or unix:PATH. The first call connects.
  explicit Client(const std::string& target, const ClientOptions& options = {});

  absl::StatusOr<HeadArgmaxResult> HeadArgmax(absl::string_view model,
                                              const HeadArgmaxCall& input) const;

  absl::StatusOr<DenseResult> Dense(absl::string_view model, const DenseCall& input) const;

  absl::StatusOr<DepthwiseConvResult> DepthwiseConv(absl::string_view model,
                                                    const DepthwiseConvCall& input) const;

  absl::StatusOr<SparseMatmulResult> SparseMatmul(absl::string_view model,
                                                  const SparseMatmulCall& input) const;

  // Any model, by the names that ListModels gives.
  absl::StatusOr<RunResult> Run(absl::string_view model, const RunCall& input) const;

  absl::StatusOr<v1::ListModelsResponse> ListModels() const;

 private:
  class Connection;

  std::shared_ptr<Connection> connection_;
};

}  // namespace lanewise
