// The rows of one signal that have been made, and that some stage has yet to read.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/graph/node.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

// The rows always lie as [batch][rows][width], with no gaps. With a batch of one, as a long signal
// has, a range of them is used where it lies. With more, it may have to be copied.
class HeldRows {
 public:
  // Starts with no rows, the first of which will be `position`.
  void Reset(int64_t batch, int64_t position, int64_t width);
  // Then, to use a caller's memory: it has the first `filled` rows, and room for all that follow.
  void Borrow(float* memory, int64_t filled);

  // Room for the next `count` rows. They count as made once Commit has been called.
  absl::StatusOr<Rows> Append(int64_t count, Workspace& workspace);
  absl::Status Commit(const Rows& fresh, Workspace& workspace);

  // Those rows of `wanted` that are held. `copy` keeps them if they could not be used in place.
  absl::StatusOr<Rows> Read(Range wanted, Workspace& workspace, Workspace::Buffer& copy) const;
  // Forgets the rows before `first`. With `shrink`, the few that remain move out of a large buffer,
  // so that the next signal to be made finds that buffer still in the cache.
  absl::Status DropBefore(int64_t first, bool shrink, Workspace& workspace);

  const Rows& rows() const { return rows_; }

 private:
  int64_t BytesFor(int64_t rows) const;

  int64_t batch_ = 0;
  Rows rows_;
  bool borrowed_ = false;
  Workspace::Buffer memory_;
  Workspace::Buffer fresh_;  // New rows that cannot yet lie after the old ones.
};

// Copies the rows that the two have in common.
void CopyRows(int64_t batch, const Rows& from, const Rows& to);

}  // namespace lanewise::graph
