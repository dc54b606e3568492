// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#define XXH_INLINE_ALL  // Static functions, in this instruction set's vectors.
#include <xxhash.h>

#include "kernels/ops/depthwise/body/pixels.h"
#include "kernels/ops/depthwise/body/planes.h"
#include "kernels/ops/depthwise/body/rows.h"
#include "kernels/ops/depthwise/body/three_by_three.h"
#include "kernels/ops/depthwise/body/three_by_three_pixels.h"

namespace lanewise::simd {
namespace {

uint64_t Hash(const void* bytes, int64_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr DepthwiseKernels kDepthwiseKernels = {
    .lanes = simd::kLanes,
    .convolve_pixels = simd::ConvolvePixels,
    .convolve_three_by_three_pixels = simd::ConvolveThreeByThreePixels,
    .convolve_rows = simd::ConvolveRows,
    .convolve_three_by_three = simd::ConvolveThreeByThree,
    .stage = simd::Stage,
    .convolve_planes = simd::ConvolvePlanes,
    .hash = simd::Hash};

}  // namespace lanewise::LANEWISE_ISA
