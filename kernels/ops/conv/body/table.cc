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

// `Schemes` are those after the direct one, in the order of ConvScheme.
template <typename... Schemes>
constexpr ConvKernels KernelsOf() {
  static_assert(1 + sizeof...(Schemes) == kConvSchemes);
  static_assert([] {
    int index = 0;
    return ((Schemes::kRows == kConvSchemeSizes[++index].rows) && ...);
  }());
  return {.transform_input = {GatherTaps, TransformInput<Schemes>...},
          .transform_output = {WriteSums, TransformOutput<Schemes>...},
          .mix_taps = MixTaps};
}

constexpr ConvKernels kKernels =
    KernelsOf<Winograd, Fft<16>, Fft<32>, Winograd5, Fft<8>, Winograd4>();

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr ConvKernels kConvKernels = simd::kKernels;

}  // namespace lanewise::LANEWISE_ISA
