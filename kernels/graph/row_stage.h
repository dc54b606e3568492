// Runs a stage whose nodes take each row by itself: a small block of rows goes through them all.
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
  // `sizes` gives the signals' widths. The rows of all the batch's items count together.
  RowStage(const Region& region, const Stage& stage, const Progress& sizes, int64_t rows,
           const Workspace& workspace);

  Cost cost() const;
  // `places` has, by signal, the first row of each one that is not local to the stage.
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
  absl::InlinedVector<int64_t, 8> starts_;  // Of each local slot, in floats; then their end.
};

}  // namespace lanewise::graph
