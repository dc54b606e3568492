// The kernels at the shapes of real speech models, with random weights.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/dtype.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// One kernel with its inputs, ready to be timed.
struct Workload {
  std::function<absl::Status(int64_t number, ThreadPool& pool)> run;
  // The least that the algorithm must read and multiply in a call, which gives its roofline.
  int64_t bytes;
  int64_t multiply_adds;
  bool in_bytes = false;  // Whether the multiplies are 8-bit.
  int reads = 1;          // How many times a call reads `bytes`.
};

struct KernelCase {
  std::string name;
  std::function<absl::StatusOr<Workload>(Isa, ThreadPool&)> prepare;
};

std::vector<KernelCase> KernelCases();

// A whole frame of Qwen3-TTS 0.6B's code predictor, with random weights.
KernelCase FrameCase(int64_t streams, DType precision);

}  // namespace lanewise
