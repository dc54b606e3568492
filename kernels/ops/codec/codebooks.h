// A split residual vector quantiser, in the direction from codes to vectors.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/shared/geometry.h"

namespace lanewise {

// A frame has one code from each of the first few codebooks. Its vector is the sum of the semantic
// codes' rows, and beside that the sum of the others'.
struct Codebooks {
  // Refuses all but int32 or int64 [B, Q, frames], with a Q and codes that these allow.
  absl::Status Check(const TensorView& codes) const;
  // Writes the vectors, [frames][2 * width], of one item of codes that have been checked.
  void Sum(const TensorView& codes, int64_t item, const Range& frames, float* vectors) const;

  int64_t count;
  int64_t least;     // How many of them a frame must use.
  int64_t semantic;  // The first so many.
  int64_t size;
  int64_t width;
  AlignedBuffer rows = {};  // f32 [count][size][width]
};

}  // namespace lanewise
