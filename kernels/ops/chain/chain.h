// A list of steps that run in one call, on values that stay f32 from one step to the next. It is a
// front end: the steps become the nodes of a region (kernels/graph), which runs them.
//
// A result is the bits that the ops would give one by one: the same on every instruction set, in
// any batch or chunking, and with any thread count.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/chain/resolve.h"
#include "kernels/ops/chain/steps.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct ChainInput {
  // f32, f16 or bf16: [B, L, C], or with channels first, [B, C, L]. If the chain is row-wise and
  // its channels are last, any [..., C].
  TensorView x;
  std::vector<TensorView> others = {};  // For ChainOptions::inputs: as x, but for their widths.
  // As for a convolution.
  bool stream = false;
  absl::string_view state = {};
  bool final = false;
  // A state is refused by a chain with another wiring, other convolutions or another owner. Give a
  // name for the remaining weights here to tie it to those too.
  absl::string_view owner = {};
  std::optional<DType> output_dtype = std::nullopt;  // By default, that of x.
};

struct ChainOutput {
  // In the layout of x: the last result, or for heads an int32 index and an f32 score, and then
  // those of ChainOptions::outputs. A chunk may give no steps yet.
  std::vector<Tensor> values;
  Tensor state;  // uint8, for the next chunk. Empty if there is none; a row-wise chain has none.
};

// Immutable, so thread-safe.
class Chain {
 public:
  // INVALID_ARGUMENT names the step and the key at fault.
  static absl::StatusOr<Chain> Build(std::vector<ChainStep> steps,
                                     const ChainOptions& options = {});

  // INVALID_ARGUMENT names the input at fault; RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<ChainOutput> Apply(const ChainInput& input, ThreadPool& pool,
                                    const Limits& limits = {}) const;

  // Roughly how many multiply-adds a call is worth. `x` may be malformed.
  int64_t Work(const TensorView& x) const;

  // Each row of every output comes from that row of the inputs alone.
  bool row_wise() const { return !program_.convolves && streams(); }
  bool streams() const { return program_.region.streams(); }
  const chain::Program& program() const { return program_; }
  int64_t bytes() const;

 private:
  explicit Chain(chain::Program program);

  chain::Program program_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lanewise
