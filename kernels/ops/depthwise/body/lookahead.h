// Prefetching for both depthwise kernels.
#pragma once

#include "kernels/ops/depthwise/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Requests what matches kVectors vectors of output, and moves on.
template <int kVectors>
LANEWISE_INLINE void Request(Lookahead& ahead) {
  if (ahead.x == nullptr) return;
  const auto request = [](const char*& cursor, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += 64) PrefetchToL2(cursor, at);
    cursor += bytes;
  };
  request(ahead.x, int64_t{kVectors} * kLanes * ahead.x_bytes);
  request(ahead.y, int64_t{kVectors} * kLanes * ahead.y_bytes);
}

}  // namespace
}  // namespace lanewise::simd
