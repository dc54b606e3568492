// A port describes a caller's tensor that is an input or an output of a region. A region works on
// f32 rows of channels, so the port converts the tensor's type and layout where it must.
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

  // Whether the tensor is already laid out as a signal of this size, so that the region can use it
  // without a copy.
  bool Holds(int64_t batch, const Size& size) const;

  // These copy `rows` from the tensor or to it, for the given items of the batch. The tensor's
  // first row is row `origin` of the signal.
  absl::Status CopyIn(const Range& items, int64_t origin, const Rows& rows,
                      Workspace& workspace) const;
  absl::Status CopyOut(const Range& items, int64_t origin, const Rows& rows,
                       Workspace& workspace) const;

  DType dtype;  // f32, f16 or bf16.
  void* data;   // Never written if the port is an input.
  // Strides are in elements, and either the row or the channel stride is 1. An input repeats along
  // an axis whose stride is 0.
  int64_t item_stride;
  int64_t row_stride;
  int64_t channel_stride;
  // Which of the signal's channels the tensor holds. Only an output may hold fewer than all.
  Range channels;
};

}  // namespace lanewise::graph
