// The one kernel behind every depthwise convolution. Channels lie across the lanes.
//
// It reads its input through a table of pointers, one for each pixel (a position, with all its
// channels). Padding points at zeros and history at the carried state, so the kernel has no edges.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

// The fewest channels that the kernel takes.
inline constexpr int64_t kChannelBlock = 16;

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
  bool prefetch_out;
  int64_t outputs;
  float* out;
  int64_t out_stride;  // Floats between outputs.
};

// The runs for which there is a kernel that loads each pixel once for all the outputs that use it.
// Any other filter is given as runs of one tap.
[[gnu::always_inline]] constexpr bool SharesLoads(int64_t run_length, int64_t slide) {
  return (slide == 1 && (run_length <= 5 || run_length == 7)) ||
         (slide == 2 && (run_length == 3 || run_length == 5));
}

struct DepthwiseKernels {
  // The definition of a result: one chain of fused multiply-adds in tap order, from the bias.
  void (*convolve)(const ConvolveArgs& args);
  // XXH3-64. For a short chunk, checking the state costs more than the convolution.
  uint64_t (*hash)(const void* bytes, int64_t size, uint64_t seed);
};

const DepthwiseKernels& DepthwiseKernelsFor(Isa isa);

}  // namespace lanewise
