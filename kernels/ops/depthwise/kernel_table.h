// The two kernels behind depthwise convolution. Neither has edges, and they give the same bits: one
// chain of fused multiply-adds in tap order, from the bias, with padding multiplied as zeros.
//
// The pixel kernel has channels across the lanes. It reads through a table of pointers, one for
// each pixel (a position, with all its channels). Padding points at zeros and history at the state.
//
// The plane kernel has positions across the lanes. It reads a padded f32 copy of each channel.
#pragma once

#include <cstdint>

#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

// Memory that is needed next. For each vector that a kernel stores, it requests the next bytes of
// both, in address order, which is the order that the hardware fetches fastest.
struct Lookahead {
  const char* x;  // Null to request nothing.
  const char* y;
  int x_bytes;  // For each output.
  int y_bytes;
};

// The fewest channels that the pixel kernel takes.
inline constexpr int64_t kChannelBlock = 16;

// The usual widths of an image network's layers are multiples of this.
inline constexpr int kLeastPairedOutputs = 7;

// Taps that lie side by side in one row of the filter.
struct TapRun {
  int32_t row;  // Offsets in the table.
  int32_t column;
  int32_t weight;  // The first tap's row of weights.
};

// Tap k of a run, for output i, reads pixels[row * pitch + column + (i * slide + k) * step].
struct ConvolveArgs {
  const float* const* pixels;
  int64_t pitch;
  int64_t step;
  int slide;
  const TapRun* runs;
  int64_t run_count;
  int run_length;        // With `slide`, must satisfy SharesLoads.
  const float* weights;  // [taps][weights_stride]
  int64_t weights_stride;
  const float* bias;
  int64_t channels;
  int64_t skew;  // Vectors start this many channels before a multiple of kChannelBlock.
  Lookahead* ahead;
  int64_t outputs;
  float* out;
  int64_t out_stride;  // Floats between outputs.
  // If not 0, the filter is 3 x 3 with no stride or dilation, there are at least
  // kLeastPairedOutputs, and the next row of outputs is computed too, this many floats on.
  int64_t next_row;
};

// The runs for which there is a kernel that loads each pixel once for all the outputs that use it.
// Any other filter is given as runs of one tap.
[[gnu::always_inline]] constexpr bool SharesLoads(int64_t run_length, int64_t slide) {
  return (slide == 1 && (run_length <= 5 || run_length == 7)) ||
         (slide == 2 && (run_length == 3 || run_length == 5));
}

// Rows of x, for some channels. A row goes to whole vectors, with zeros after its end.
struct StageArgs {
  ValuesIn from;  // Its stride is that between channels.
  int64_t width;  // Between its rows.
  int64_t channels;
  int64_t rows;
  int64_t columns;
  float* to;
  int64_t channel_pitch;
  int64_t row_pitch;
  int64_t odd_offset;  // If not 0, odd columns go this far after the even ones.
};

struct PlaneTap {
  int64_t offset;  // In the padded copy.
  int64_t weight;
};

// Output (row, column) of a channel reads in[row * row_step + column / phases + tap.offset], for
// each tap of phase column % phases.
struct PlaneArgs {
  const float* in;
  int64_t channel_pitch;
  int64_t row_step;
  int slide;  // For a 3 x 3 filter on adjacent rows, the rows between outputs if 1 or 2. Or else 0.
  int phases;               // 1, or 2 for a transposed convolution with stride 2.
  const PlaneTap* taps[3];  // Where each phase's taps begin, and the last one's end.
  const float* weights;
  const float* bias;
  int64_t channels;
  int64_t rows;
  int64_t columns;
  float* out;  // [channels][rows][columns]
  Lookahead ahead;
};

struct DepthwiseKernels {
  void (*convolve_pixels)(const ConvolveArgs& args);
  void (*stage)(const StageArgs& args);
  void (*convolve_planes)(const PlaneArgs& args);
  // XXH3-64. For a short chunk, checking the state costs more than the convolution.
  uint64_t (*hash)(const void* bytes, int64_t size, uint64_t seed);
};

const DepthwiseKernels& DepthwiseKernelsFor(Isa isa);

}  // namespace lanewise
