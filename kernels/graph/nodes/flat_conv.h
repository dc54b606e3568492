// A 1-D convolution that a file writes as 2-D, with a kernel of one row or one column.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/graph/operator.h"

namespace lanewise::graph {

// Some files write a 1-D convolution as 2-D, with a kernel of one row or one column. This holds the
// attributes along the one spatial axis that matters. The other axis is called idle.
struct OneAxis {
  // Reads the attributes. If more than one axis matters, it makes the load fail and returns
  // nothing. `weight` may be null.
  static std::optional<OneAxis> Of(Setup& setup, const Value* weight, bool transposed);

  // Wraps an operator for [batch, channels, length], so that it takes tensors with the file's axes.
  Operator Around(Operator flat) const;

  int count = 1;      // How many spatial axes the file has.
  int along = 0;      // Which of them the convolution runs along.
  int64_t taps = -1;  // From kernel_shape, or -1 if the file leaves that out.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t output_padding = 0;
  std::optional<int64_t> output_length = std::nullopt;
  bool pointwise = false;  // Both axes are idle, so a call may take either as time.
};

}  // namespace lanewise::graph
