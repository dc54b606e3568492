// The kernels behind depthwise convolution. They all give the same bits: each output is one chain
// of fused multiply-adds in tap order, which starts from the bias and multiplies padding as zeros.
//
// The pixel kernel has channels across the lanes. It reads through a table of pointers, one for
// each pixel (a position, with all its channels). Padding points at zeros and history at the state.
//
// The row and plane kernels have positions across the lanes, for tensors with their channels first.
// The row kernel reads x where it lies, and replaces the lanes that fall outside a row. The plane
// kernel takes any filter that it does not, and reads a copy of each channel with its padding.
//
// A plain 3 x 3 filter has a kernel of its own for each layout, which reads x where it lies.
#pragma once

#include <cstdint>

#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

// The fewest channels that the pixel kernel takes. As f32 they fill a cache line.
inline constexpr int64_t kLineChannels = 16;
inline constexpr int64_t kLineBytes = kLineChannels * sizeof(float);

// The 3 x 3 kernels work on this many rows or columns at a time, where registers allow. The sides
// of an image network's layers are usually multiples of it.
inline constexpr int kUsualSide = 7;

// The outputs that the pixel kernel computes at a time for a filter that is a single run of taps.
inline constexpr int kSweepOutputs = 12;

// Taps that lie side by side in one row of the filter.
struct TapRun {
  int32_t row;  // The first tap's row and column in the table, counted from its output's.
  int32_t column;
  int32_t weight;  // The first tap's row of weights.
};

// Tap k of a run, for output i, reads pixels[row * pitch + column + (i * slide + k) * spacing].
struct PixelArgs {
  const float* const* pixels;
  int64_t pitch;
  int64_t spacing;
  int slide;
  const TapRun* runs;
  int64_t run_count;
  int run_length;        // This and `slide` must satisfy SharesLoads.
  const float* weights;  // [taps][weights_stride]
  int64_t weights_stride;
  const float* bias;
  int64_t channels;
  int64_t skew;            // Vectors start this many channels before a multiple of kLineChannels.
  int64_t prefetch_bytes;  // How far ahead of each store a tile prefetches.
  int64_t outputs;
  float* out;
  int64_t out_stride;  // Floats between outputs.
  // The outputs from `inside_begin` to `inside_end` have a single run of taps, and read neither
  // padding nor history. So their pixels are `x_stride` floats apart, and need no table.
  int64_t inside_begin;
  int64_t inside_end;
  int64_t x_stride;
  int64_t sweep_prefetch_bytes;  // How far ahead x and y are prefetched for those outputs.
};

// A filter that satisfies Filter::IsPlainThreeByThree, with channels last.
struct ThreeByThreePixelArgs {
  const float* x;    // [height][width][x_stride]
  int64_t x_stride;  // Floats between pixels.
  int64_t height;
  int64_t width;
  int64_t pad_top;
  int64_t pad_left;
  const float* zeros;    // A pixel's worth, which stands for padding.
  int64_t stride;        // 1 or 2, on both axes.
  const float* weights;  // [9][weights_stride]
  int64_t weights_stride;
  const float* bias;
  int64_t channels;
  int64_t skew;  // These two are as in PixelArgs.
  int64_t prefetch_bytes;
  int64_t rows;
  int64_t columns;  // At least kUsualSide.
  float* out;       // [rows][columns][out_stride]
  int64_t out_stride;
};

// Whether there is a kernel for such runs that loads each pixel once for all the outputs using it.
// Any other filter is given as runs of one tap.
[[gnu::always_inline]] constexpr bool SharesLoads(int64_t run_length, int64_t slide) {
  return (slide == 1 && (run_length <= 5 || run_length == 7)) ||
         (slide == 2 && (run_length == 3 || run_length == 5));
}

// For each channel, the row kernel may read this many floats more before and after the inputs and
// the padding that it needs. The 3 x 3 kernel for channels first may do so around its inputs.
inline constexpr int64_t kOverreadFloats = 48;

struct RowTap {
  int64_t column;  // The input that the first output of the tap's phase reads. It may be padding.
  float column_as_float;
  int64_t weight;  // Where the first channel's weight is.
};

// A 1-D filter with no stride, or a transposed one with a stride of 2. Output i of a channel reads
// x[i / phases + tap.column] for each tap of phase i % phases.
struct RowArgs {
  const float* x;
  int64_t x_stride;  // Floats between channels.
  int64_t width;     // Inputs from this column on are zeros.
  // Inputs before column 0 are read from here, at the same negative index.
  const float* before;
  int64_t before_stride;
  int phases;
  const RowTap* taps[3];  // Where each phase's taps begin, and the last one's end.
  const float* weights;
  const float* bias;
  int64_t channels;
  int64_t length;  // The outputs of each phase.
  // Only this many of them at each end read outside x. It is a positive number of whole vectors,
  // and at most half the length.
  int64_t edge;
  float* out;  // [channels][length * phases]
};

// A filter that satisfies Filter::IsPlainThreeByThree, with channels first.
struct ThreeByThreeArgs {
  const float* x;    // [channels][height][width]
  int64_t x_stride;  // Floats between channels.
  int64_t height;
  int64_t width;
  int64_t pad_top;
  int64_t pad_left;
  int64_t stride;        // 1 or 2, on both axes.
  const float* weights;  // [9][weights_stride]
  int64_t weights_stride;
  const float* bias;
  int64_t channels;
  int64_t rows;
  int64_t columns;
  float* out;  // [channels][rows][columns]
};

// Copies rows of x for the plane kernel. Each is written as whole vectors, with zeros after its
// end.
struct StageArgs {
  ValuesIn from;  // Its stride is the elements between channels.
  int64_t width;  // Elements between its rows.
  int64_t channels;
  int64_t rows;
  int64_t columns;
  float* to;
  int64_t channel_pitch;
  int64_t row_pitch;
  int64_t odd_offset;  // If not 0, odd columns go this far after the even ones.
};

struct PlaneTap {
  int64_t offset;  // Where the first output's input is in the padded copy.
  int64_t weight;
};

// Output (row, column) of a channel reads in[row * row_pitch + column / phases + tap.offset], for
// each tap of phase column % phases.
struct PlaneArgs {
  const float* in;
  int64_t channel_pitch;
  int64_t row_pitch;
  int phases;               // 1, or 2 for a transposed convolution with stride 2.
  const PlaneTap* taps[3];  // Where each phase's taps begin, and the last one's end.
  const float* weights;
  const float* bias;
  int64_t channels;
  int64_t rows;
  int64_t columns;
  float* out;  // [channels][rows][columns]
};

struct DepthwiseKernels {
  int lanes;
  void (*convolve_pixels)(const PixelArgs& args);
  void (*convolve_three_by_three_pixels)(const ThreeByThreePixelArgs& args);
  void (*convolve_rows)(const RowArgs& args);
  void (*convolve_three_by_three)(const ThreeByThreeArgs& args);
  void (*stage)(const StageArgs& args);
  void (*convolve_planes)(const PlaneArgs& args);
  // XXH3-64. It is here because for a short chunk, checking the state costs more than convolving.
  uint64_t (*hash)(const void* bytes, int64_t size, uint64_t seed);
};

const DepthwiseKernels& DepthwiseKernelsFor(Isa isa);

}  // namespace lanewise
