// A bundle is several queries that search one head together, so that the head is read only once.
#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "kernels/device/device.h"
#include "kernels/ops/heads/head_weights.h"
#include "kernels/ops/heads/picker.h"
#include "kernels/ops/heads/screen.h"
#include "kernels/ops/heads/stats.h"
#include "kernels/runtime/thread_pool.h"

namespace lanewise {

// A thread is worth waking for about this many weights: tens of microseconds of work.
inline constexpr int64_t kWeightsPerRange = int64_t{1} << 18;

inline constexpr int kMaxBundleQueries = kMaxDigitRows / 2;

using HeadQueries = absl::InlinedVector<HeadQuery, kMaxBundleQueries>;

struct HeadBundle {
  Head head;
  const Screen* screen;       // Null if there is none.
  const DeviceWeights* kept;  // If not null, the scan runs there.
  const HeadQueries& queries;
};

// The most queries that a bundle may take. Fewer for a huge vocabulary, to bound its scratch.
int MaxBundleQueries(const HeadShape& shape);

// The scratch that one thread holds while it runs a bundle of `queries` queries.
int64_t BundleScratchBytes(const Head& head, int64_t queries);

// Shares the bundle with the pool's idle threads. Fails if a score is not finite or memory runs
// out.
absl::StatusOr<HeadStats> RunBundle(const HeadBundle& bundle, ThreadPool& pool);

}  // namespace lanewise
