// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/conv/body/input.h"
#include "kernels/ops/conv/body/output.h"
#include "kernels/ops/conv/body/schemes.h"
#include "kernels/ops/conv/kernel_table.h"

namespace lanewise::simd {
namespace {

// The compiler vectorises this. `count` is a multiple of a strip.
void MixTaps(const float* weights, const double* factors, int64_t taps, int64_t count, float* out) {
  for (int64_t at = 0; at < count; at += kStrip) {
    double sums[kStrip] = {};
    for (int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 1
      for (int64_t i = 0; i < kStrip; ++i) sums[i] += factors[tap] * weights[tap * count + at + i];
    }
    // Subnormal weights become zeros, since many CPUs multiply them very slowly.
    for (int64_t i = 0; i < kStrip; ++i)
      out[at + i] = static_cast<float>(__builtin_fabs(sums[i]) < __FLT_MIN__ ? 0 : sums[i]);
  }
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

using simd::Fft;
using simd::TransformInput;
using simd::TransformOutput;
using simd::Winograd;

extern constexpr ConvKernels kConvKernels = {
    .transform_input = {simd::GatherTaps, TransformInput<Winograd>, TransformInput<Fft<16>>,
                        TransformInput<Fft<32>>},
    .transform_output = {simd::WriteSums, TransformOutput<Winograd>, TransformOutput<Fft<16>>,
                         TransformOutput<Fft<32>>},
    .mix_taps = simd::MixTaps,
};

}  // namespace lanewise::LANEWISE_ISA
