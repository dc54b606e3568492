// A 1-D convolution that a file writes as 2-D, with a kernel of one row or one column.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/graph/operator.h"

namespace lanewise::graph {

// A convolution's attributes along the one spatial axis on which it does anything.
struct OneAxis {
  // Nothing, with the file refused, if there are several such axes. `weight` may be null.
  static std::optional<OneAxis> Of(Setup& setup, const Value* weight, bool transposed);

  // The operator for the file's tensors, from the one for [batch, channels, length].
  Operator Around(Operator flat) const;

  int count = 1;      // Of the file's spatial axes.
  int along = 0;      // Which of them it is.
  int64_t taps = -1;  // As the attributes give it, if they do.
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_start = 0;
  int64_t pad_end = 0;
  int64_t output_padding = 0;
  std::optional<int64_t> output_length = std::nullopt;
  bool pointwise = false;  // Every axis is idle, so a call may take either as time.
};

}  // namespace lanewise::graph
