// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/conv/body/input.h"
#include "kernels/ops/conv/body/output.h"
#include "kernels/ops/conv/body/schemes.h"
#include "kernels/ops/conv/kernel_table.h"
#include "kernels/ops/shared/lanes.h"

namespace lanewise::simd {
namespace {

// ConvKernels::mix_taps. `count` must be a multiple of kStrip.
void MixTaps(const float* weights, const double* factors, int64_t taps, int64_t count, float* out) {
  using Floats = Vec<float, kVectorBytes / 2>;
  constexpr int kVectors = kStrip / kLanesOf<double>;
  for (int64_t at = 0; at < count; at += kStrip) {
    Vec<double> sums[kVectors] = {};
    for (int64_t tap = 0; tap < taps; ++tap) {
      Unroll<kVectors>([&](auto v) {
        Floats some;
        __builtin_memcpy(&some, weights + tap * count + at + v * kLanesOf<double>, sizeof(some));
        sums[v] += factors[tap] * __builtin_convertvector(some, Vec<double>);
      });
    }
    Unroll<kVectors>([&](auto v) {
      Floats some = __builtin_convertvector(sums[v], Floats);
      // Subnormal weights become zeros, since many CPUs multiply them very slowly.
      some = (some < 0 ? -some : some) < __FLT_MIN__ ? Floats{} : some;
      __builtin_memcpy(out + at + v * kLanesOf<double>, &some, sizeof(some));
    });
  }
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

using simd::Fft;
using simd::TransformInput;
using simd::TransformOutput;
using simd::Winograd;
using simd::Winograd4;
using simd::Winograd5;

extern constexpr ConvKernels kConvKernels = {
    .transform_input = {simd::GatherTaps, TransformInput<Winograd>, TransformInput<Fft<16>>,
                        TransformInput<Fft<32>>, TransformInput<Winograd5>, TransformInput<Fft<8>>,
                        TransformInput<Winograd4>},
    .transform_output = {simd::WriteSums, TransformOutput<Winograd>, TransformOutput<Fft<16>>,
                         TransformOutput<Fft<32>>, TransformOutput<Winograd5>,
                         TransformOutput<Fft<8>>, TransformOutput<Winograd4>},
    .mix_taps = simd::MixTaps,
};

}  // namespace lanewise::LANEWISE_ISA
