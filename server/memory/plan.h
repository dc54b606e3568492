// How the memory limit is divided.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace lanewise {

// By default, half is for weights, a fifth for calls, and a fifth for requests that are still
// arriving. The last tenth is for the program itself, and gives it time to react.
struct MemoryPlan {
  // The memory use that the process tries never to exceed.
  int64_t ceiling() const {
    return limit - std::max(limit / 10, std::min(limit / 4, int64_t{64} << 20));
  }

  int64_t model_memory() const { return given_model_memory.value_or(limit / 2); }
  // Without --model-memory, the models at start-up may take three quarters of the limit. Calls then
  // get less.
  int64_t most_weights_at_start() const { return given_model_memory.value_or(limit / 4 * 3); }

  int64_t CallMemory(int64_t weights) const {
    const int64_t left = limit / 10 * 9 - std::max(weights, model_memory());
    return given_call_memory.value_or(std::clamp(left / 2, limit / 20, limit / 5));
  }

  int64_t limit = 0;
  std::optional<int64_t> given_model_memory = std::nullopt;
  std::optional<int64_t> given_call_memory = std::nullopt;
};

}  // namespace lanewise
