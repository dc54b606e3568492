// Depthwise convolution: 1-D, 2-D and transposed 1-D, with sums in f32. 1-D can be streamed.
//
// A result is the same bits on every instruction set, in any batch, layout or chunking, and with
// any thread count.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/depthwise/filter.h"
#include "kernels/ops/depthwise/state.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct DepthwiseInput {
  // f32, f16 or bf16: [B, C, L] or [B, C, H, W]; with channels last, [B, L, C] or [B, H, W, C].
  TensorView x;
  // With none of these three, x is a whole signal.
  bool stream = false;           // x is a chunk of a signal. Implied by a state.
  absl::string_view state = {};  // From the call for the chunk before. Empty for the first.
  bool final = false;            // x is the last chunk: apply the end padding, and flush.
  std::optional<DType> output_dtype = std::nullopt;  // By default, that of x.
};

struct DepthwiseOutput {
  Tensor y;      // It has the layout of x. A chunk may give no steps yet.
  Tensor state;  // uint8, for the next chunk. Empty if there is none.
};

// A part of a 1-D signal, as f32 with its channels last.
struct DepthwiseSpan {
  int64_t batch;
  int64_t channels;  // The channels of x.
  int64_t count;     // The steps in x.
  StreamPosition position;
  Range outputs;  // Counted from the start of the signal.
  const float* x = nullptr;
  float* y = nullptr;
  float* history = nullptr;  // If given, it gets the history for the next position.
};

// Immutable, so thread-safe.
class Depthwise {
 public:
  static absl::StatusOr<Depthwise> Pack(const DepthwiseWeights& weights,
                                        const DepthwiseOptions& options = {});

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<DepthwiseOutput> Apply(const DepthwiseInput& input, ThreadPool& pool,
                                        const Limits& limits = {}) const;

  // Convolves into the caller's memory. The caller must have checked the steps and their cost.
  absl::Status ApplyTo(const DepthwiseSpan& steps, ThreadPool& pool, Supervisor* supervisor) const;
  // The sizes of x and y must be small enough not to overflow.
  Cost CostOf(const DepthwiseSpan& steps) const;

  uint64_t fingerprint() const { return fingerprint_; }
  const Filter& filter() const { return filter_; }
  int64_t bytes() const { return filter_.weights.size() + filter_.bias.size() * sizeof(float); }

 private:
  Depthwise(Isa isa, Filter filter);

  Isa isa_;
  Filter filter_;
  uint64_t fingerprint_;
};

}  // namespace lanewise
