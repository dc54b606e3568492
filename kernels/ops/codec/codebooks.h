// Turns a codec's codes back into vectors, which its layers (codec.h) then turn into samples. This
// is the decoding half of a split residual vector quantiser.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/shared/geometry.h"

namespace lanewise {

// A frame has one code from each of the first few codebooks, and each code selects a row of its
// codebook. The frame's vector has two halves: the sum of the semantic codebooks' rows, and the sum
// of the others' rows.
struct Codebooks {
  // Checks that `codes` is int32 or int64 [B, Q, frames], that Q is from `least` to `count`, and
  // that every code is below `size`.
  absl::Status Check(const TensorView& codes) const;
  // Writes the vectors, [frames][2 * width], for one item of the batch. `codes` has passed Check.
  void Sum(const TensorView& codes, int64_t item, const Range& frames, float* vectors) const;

  int64_t count;
  int64_t least;     // The fewest codebooks that a frame may use.
  int64_t semantic;  // How many of the codebooks, from the first, are semantic.
  int64_t size;
  int64_t width;
  AlignedBuffer rows = {};  // f32 [count][size][width]
};

}  // namespace lanewise
