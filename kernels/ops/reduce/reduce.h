// Reductions of f32 or f64 tensors. A row's result is the same bits on every instruction set, in
// any batch and with any thread count; kernel_table.h defines the order of a sum.
//
// NaN is as in NumPy: it makes a sum, a max or a min NaN, an argmax gives the first one, and it is
// above no threshold.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/reduce/kernel_table.h"
#include "kernels/ops/shared/run_options.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// "sum", "max", "min", "argmax", "sum_squares", "error_count" or "error_marks".
absl::StatusOr<ReduceOp> ReduceOpNamed(absl::string_view name);

struct ReduceInput {
  ReduceOp op;
  TensorView a;
  bool whole = false;  // Reduce over all of `a`, rather than over its last axis.
  // For the two error ops, where an element is wrong if (a > threshold) differs from
  // (b > threshold). The threshold is 0.5 by default, and is rounded to the dtype of `a`.
  std::optional<TensorView> b = std::nullopt;
  std::optional<double> threshold = std::nullopt;
};

// An argmax or a count is int64, and marks are uint8 in the shape of `a`. INVALID_ARGUMENT names
// the input at fault; RESOURCE_EXHAUSTED, the limit.
absl::StatusOr<Tensor> Reduce(const ReduceInput& input, ThreadPool& pool,
                              const RunOptions& options = {});

// The rest is for callers that have checked their own arguments. It is defined in partition.cc.

DType ReduceOutputType(ReduceOp op, DType input);

int64_t ReduceScratchBytes(const ReduceArgs& args);

// Runs a checked reduction on the pool's threads. Unlike the kernel, it writes the op's final
// output to `args.y`.
absl::Status RunReduce(const ReduceArgs& args, ThreadPool& pool, const RunOptions& options);

}  // namespace lanewise
