// The kernels of causal attention. kernels/graph/nodes/attention.cc runs them.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

// The most positions that one query sees, its own included.
inline constexpr int64_t kMaxWindow = 4096;

// Some query heads at one position, against the key and value head that they share.
struct AttendArgs {
  const float* queries;  // [heads][head_width]
  int64_t heads;
  int64_t head_width;
  // Each is a ring of [slots][head_width], whose oldest position is in slot `first`.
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
  // Turns columns i and i + head_width / 2 of each head by the angle whose cosine and sine are at
  // those two places in `turns`.
  void (*rotate)(float* values, int64_t heads, int64_t head_width, const float* turns);
  // Scores are summed as in the heads' scan, and values in the order of their positions.
  void (*attend)(const AttendArgs& args);
};

const AttentionKernels& AttentionKernelsFor(Isa isa);

}  // namespace lanewise
