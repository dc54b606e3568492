// Runs one chunk of a stream through a region (region.h). runner.h has the machinery.
//
// Each segment takes its sources a block at a time. Taking one block through all the segment's
// stages is called a sweep. The last segment sets the pace: an earlier one sweeps only when its
// rows are wanted. So values stay in the cache, and memory does not grow with the signal's length.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "kernels/graph/port.h"
#include "kernels/graph/region.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

// The work that takes a region's signals from the sizes `before` to the sizes `after`.
struct Chunk {
  struct Output {
    int signal;  // One of the region's outputs.
    Port port;
  };

  // What the chunk adds to a signal.
  Size added(int signal) const {
    return {after[signal].length - before[signal].length, after[signal].width};
  }

  const Region& region;
  int64_t batch;
  Progress before;
  Progress after;
  absl::InlinedVector<Port, 2> inputs = {};  // In the region's order.
  absl::InlinedVector<Output, 2> outputs = {};
  const float* old_state = nullptr;  // Null at the start of a stream.
  float* new_state = nullptr;        // Null at its end.
  // The nodes' caches, if any has one, laid out by Region::CacheStarts.
  float* cache = nullptr;
  absl::Span<const int64_t> cache_starts = {};
};

// A chunk's multiply-adds, and the most scratch that any of its nodes needs. This reads only the
// chunk's sizes.
Cost CostOf(const Chunk& chunk, const Workspace& workspace);

// Runs a chunk. The caller must have added its cost to the workspace with Plan.
absl::Status Run(const Chunk& chunk, Workspace& workspace);
// Runs chunks of several streams of one region, each with a batch of one and at its own position.
// Where they have few rows, they go through a stage together, so that its weights are read once.
absl::Status RunTogether(absl::Span<const Chunk> chunks, Workspace& workspace);

}  // namespace lanewise::graph
