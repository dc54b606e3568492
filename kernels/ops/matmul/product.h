// The two ways to compute a matmul.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/ops/matmul/call.h"
#include "kernels/ops/shared/run_options.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

int64_t MatmulScratchBytes(const MatmulCall& call, Isa isa);
absl::Status RunMatmul(const MatmulCall& call, ThreadPool& pool, const RunOptions& options);

int64_t DeviceMatmulScratchBytes(const MatmulCall& call);
absl::Status RunDeviceMatmul(const MatmulCall& call, const RunOptions& options);

}  // namespace lanewise
