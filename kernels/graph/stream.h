// A stream holds a region's state in memory from one chunk to the next: the rows that its windows
// still need, and any KV caches. Codecs, predictors and outputs in parts all use it.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/run.h"

namespace lanewise::graph {

// For each chunk, call Next, run the chunk that it returns (run.h), and then call Keep. Until Keep
// the stream is as it was, so a failure loses nothing. The region must outlive the stream.
class Stream {
 public:
  // The state that a chunk writes, which Keep makes the stream's own.
  class Draft {
   public:
    // The memory that Next counted against the workspace for this draft.
    int64_t bytes() const { return bytes_; }

   private:
    friend class Stream;
    Progress after_;
    int64_t bytes_ = 0;
    std::unique_ptr<float[]> state_;
    std::unique_ptr<float[]> cache_;  // Null if the chunk updates the stream's own cache in place.
  };

  // `most` is the longest that the signals will grow, which sizes the caches. Nothing is allocated
  // yet.
  Stream(const Region& region, int64_t batch, const Progress& most);

  // Returns the chunk that takes the stream to `after`. The caller adds its inputs and outputs. Its
  // work and memory are added to the workspace's plan. `last` says that no chunk follows, so that
  // no new state is needed.
  absl::StatusOr<Chunk> Next(Progress after, bool last, Workspace& workspace, Draft& draft) const;
  void Keep(Draft draft);

  const Progress& progress() const { return progress_; }
  int64_t cache_bytes() const { return cache_starts_.back() * sizeof(float); }
  // The memory that the stream holds now, and what it would hold at some other progress.
  int64_t bytes() const { return BytesAt(progress_); }
  int64_t BytesAt(const Progress& progress) const;

 private:
  bool CanRepeat(const Progress& after) const;

  const Region* region_;
  int64_t batch_;
  std::vector<int64_t> cache_starts_;
  Progress progress_;
  std::unique_ptr<float[]> state_;
  std::unique_ptr<float[]> cache_;
};

}  // namespace lanewise::graph
