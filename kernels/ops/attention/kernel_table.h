// The kernels of causal attention. kernels/graph/nodes/attention.cc runs them.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

// The most positions that one query sees, its own included.
inline constexpr int64_t kMaxWindow = 4096;

// Attention for several query heads at one position, all of which share one head of the KV cache.
struct AttendArgs {
  const float* queries;  // [heads][head_width]
  int64_t heads;
  int64_t head_width;
  // The KV cache. Each array is a ring of [slots][head_width], whose oldest position is in slot
  // `first`.
  const float* keys;
  const float* values;
  int64_t slots;
  int64_t first;
  int64_t positions;  // At most kMaxWindow.
  float scale;
  float* out;         // [heads][head_width]. It may be the queries.
  bool cold = false;  // The rings are not in the CPU's caches, so they are worth prefetching.
};

struct AttentionKernels {
  // Applies the rotary embedding: rotates columns i and i + head_width / 2 of each head by the
  // angle whose cosine and sine are at those two indices of `turns`.
  void (*rotate)(float* values, int64_t heads, int64_t head_width, const float* turns);
  // So that every instruction set gives the same bits, a score is summed over 16 logical lanes, and
  // values are summed in the order of their positions.
  void (*attend)(const AttendArgs& args);
};

const AttentionKernels& AttentionKernelsFor(Isa isa);

}  // namespace lanewise
