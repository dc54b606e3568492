// A queue of the rows of one signal that have been computed, and that some stage has yet to read.
// The runner (runner.h) has one for each signal.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/graph/node.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

// The rows always lie as [batch][rows][width], with no gaps. A long signal runs with a batch of
// one, and then any range of its rows can be used in place. With a larger batch, a range may have
// to be copied.
class HeldRows {
 public:
  // Empties the queue. The next row to be appended is row `position` of the signal.
  void Reset(int64_t batch, int64_t position, int64_t width);
  // After Reset, makes the queue use a caller's memory. That memory holds the first `filled` rows
  // already, and has room for all that follow.
  void Borrow(float* memory, int64_t filled);

  // Returns memory for the next `count` rows. They join the queue when Commit is called.
  absl::StatusOr<Rows> Append(int64_t count, Workspace& workspace);
  absl::Status Commit(const Rows& fresh, Workspace& workspace);

  // Returns those rows of `wanted` that are held. If they cannot be used in place, they are copied
  // into `copy`.
  absl::StatusOr<Rows> Read(Range wanted, Workspace& workspace, Workspace::Buffer& copy) const;
  // Forgets the rows before `first`. With `shrink`, a few remaining rows are moved out of a large
  // buffer, so that the next signal can reuse that buffer while it is still in the cache.
  absl::Status DropBefore(int64_t first, bool shrink, Workspace& workspace);

  const Rows& rows() const { return rows_; }

 private:
  int64_t BytesFor(int64_t rows) const;

  int64_t batch_ = 0;
  Rows rows_;
  bool borrowed_ = false;
  Workspace::Buffer memory_;
  Workspace::Buffer fresh_;  // With a batch of several: new rows, which Commit joins to the old.
};

// Copies the rows that lie in both ranges.
void CopyRows(int64_t batch, const Rows& from, const Rows& to);

}  // namespace lanewise::graph
