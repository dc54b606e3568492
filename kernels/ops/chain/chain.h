// A chain is a list of steps that run in one call, on values that stay f32 from one step to the
// next. steps.h has the kinds of step. They become the nodes of a region (kernels/graph/region.h),
// which runs them.
//
// The result has the same bits as running the ops one by one: the same on every instruction set, in
// any batch or chunking, and with any thread count.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/limits.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/chain/program.h"
#include "kernels/ops/chain/steps.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

struct ChainInput {
  // f32, f16 or bf16: [B, L, C], or with channels first, [B, C, L]. If the chain is row-wise and
  // its channels are last, any [..., C].
  TensorView x;
  // One for each of ChainOptions::inputs, shaped like x except for its channels.
  std::vector<TensorView> others = {};
  // For a signal that comes in chunks: `stream` asks for a state to go on from, `state` is the one
  // that the previous chunk returned, and `final` marks the last chunk.
  bool stream = false;
  absl::string_view state = {};
  bool final = false;
  // A state is refused by a chain with different wiring, different convolutions or a different
  // `owner`. To tie a state to the chain's other weights as well, put a name for them here.
  absl::string_view owner = {};
  std::optional<DType> output_dtype = std::nullopt;  // By default, that of x.
};

struct ChainOutput {
  // First the last step's result, or for heads an int32 index and an f32 score. Then the values
  // that ChainOptions::outputs names. All have the layout of x. In a stream they may have no rows
  // yet.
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

  // Estimates a call's multiply-adds, for scheduling. `x` need not have been checked.
  int64_t Work(const TensorView& x) const;

  // Whether each row of every output depends only on the same row of the inputs.
  bool row_wise() const { return !program_.convolves && streams(); }
  bool streams() const { return program_.region.streams(); }
  const chain::Program& program() const { return program_; }
  int64_t bytes() const { return program_.region.bytes(); }

 private:
  explicit Chain(chain::Program program);

  chain::Program program_;
  uint64_t fingerprint_ = 0;
};

}  // namespace lanewise
