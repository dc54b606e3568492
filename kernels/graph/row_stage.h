// Runs a stage of row-wise nodes. It cuts the rows into small blocks and takes each block through
// all the nodes, so that the values between them stay in the cache.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "kernels/graph/region.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

class RowStage {
 public:
  // `sizes` has the signals' widths. `rows` counts the rows of all the batch's items together.
  RowStage(const Region& region, const Stage& stage, const Progress& sizes, int64_t rows,
           const Workspace& workspace);

  Cost cost() const;
  // `places`, indexed by signal, points to the first row of each signal that is not local to the
  // stage. `work` is the multiply-adds of cost().
  absl::Status Run(const std::vector<float*>& places, int64_t work) const;

 private:
  template <typename Use>
  absl::Status WithCall(const WiredNode& wired, const Range& block,
                        const std::vector<float*>* places, float* locals, const Use& use) const;

  const Region& region_;
  const Stage& stage_;
  const Progress& sizes_;
  const Workspace& workspace_;
  const int64_t rows_;
  int64_t blocks_;
  int64_t block_rows_;
  // The offset of each local buffer, in floats, and then their total size.
  absl::InlinedVector<int64_t, 8> starts_;
};

}  // namespace lanewise::graph
