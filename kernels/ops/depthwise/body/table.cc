// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#define XXH_INLINE_ALL  // Static functions, in this instruction set's vectors.
#include <xxhash.h>

#include "kernels/ops/depthwise/body/pixels.h"
#include "kernels/ops/depthwise/body/planes.h"

namespace lanewise::simd {
namespace {

uint64_t Hash(const void* bytes, int64_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes, size, seed);
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr DepthwiseKernels kDepthwiseKernels = {.convolve_pixels = simd::ConvolvePixels,
                                                       .stage = simd::Stage,
                                                       .convolve_planes = simd::ConvolvePlanes,
                                                       .hash = simd::Hash};

}  // namespace lanewise::LANEWISE_ISA
