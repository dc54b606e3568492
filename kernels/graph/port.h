// A caller's tensor as an input or an output of a region, whatever its type and layout.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/dtype.h"
#include "kernels/graph/node.h"
#include "kernels/graph/workspace.h"

namespace lanewise::graph {

struct Port {
  // For a tensor of [batch][length][width], or with its channels first, [batch][width][length].
  static Port Of(DType dtype, const void* data, const Size& size, bool channels_first);

  // Whether a signal of this size can lie in the tensor itself.
  bool Holds(int64_t batch, const Size& size) const;

  // Copies `rows` in or out, for the items from `first_item` on. The tensor starts at row `origin`.
  absl::Status CopyIn(const Range& items, int64_t origin, const Rows& rows,
                      Workspace& workspace) const;
  absl::Status CopyOut(const Range& items, int64_t origin, const Rows& rows,
                       Workspace& workspace) const;

  DType dtype;  // f32, f16 or bf16.
  void* data;   // An input's is only read.
  // In elements. One of the last two is 1. An input repeats along an axis whose stride is 0.
  int64_t item_stride;
  int64_t row_stride;
  int64_t channel_stride;
  // The signal's channels that the tensor has. Only an output may have fewer than all.
  Range channels;
};

}  // namespace lanewise::graph
