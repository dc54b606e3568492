// A region's state, held in memory from one chunk to the next.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/graph/run.h"

namespace lanewise::graph {

// A chunk is drafted, run, and then kept. Until it is kept the stream is as it was, so a failure
// loses nothing. The region must outlive the stream.
class Stream {
 public:
  // What a chunk leaves behind.
  class Draft {
   public:
    // What it added to the workspace's memory.
    int64_t bytes() const { return bytes_; }

   private:
    friend class Stream;
    Progress after_;
    int64_t bytes_ = 0;
    std::unique_ptr<float[]> state_;
    std::unique_ptr<float[]> cache_;  // Null if the chunk works on the stream's own.
  };

  // Its signals never grow longer than in `most`. It allocates nothing yet.
  Stream(const Region& region, int64_t batch, const Progress& most);

  // The chunk that takes it to `after`, without its ports. Its work and memory are added to the
  // workspace's plan. No chunk follows the `last`.
  absl::StatusOr<Chunk> Next(Progress after, bool last, Workspace& workspace, Draft& draft) const;
  void Keep(Draft draft);

  const Progress& progress() const { return progress_; }
  int64_t cache_bytes() const { return cache_starts_.back() * sizeof(float); }
  // The memory that it holds now, and what it would hold at some other progress.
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
