// Shares a reduction between threads: by rows if they are many, and otherwise by blocks.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/ops/reduce/kernel_table.h"
#include "kernels/ops/shared/run_options.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

DType ReduceOutputType(ReduceOp op, DType input);

int64_t ReduceScratchBytes(const ReduceArgs& args);

// Runs a checked reduction on the pool's threads. Unlike the kernel, it writes the op's final
// output to `args.y`.
absl::Status RunReduce(const ReduceArgs& args, ThreadPool& pool, const RunOptions& options);

}  // namespace lanewise
