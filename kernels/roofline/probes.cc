// Compiled once for each instruction set, like a kernel body.
#include "kernels/roofline/probes.h"

#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

constexpr int kChains = kRegisters / 2 + 2;

// Stops the compiler from folding a value, or the work that gave it.
template <typename Vector>
LANEWISE_INLINE void Keep(Vector& value) {
  if constexpr (__is_class(Vector)) {  // NOLINT(bugprone-branch-clone): the constraints differ.
    asm volatile("" : "+m"(value));
  } else {
#if defined(__x86_64__)
    asm volatile("" : "+v"(value));
#else
    asm volatile("" : "+w"(value));
#endif
  }
}

template <bool kFromMemory>
int32_t ReadStreams(const char* bytes, int64_t size) {
  constexpr int kStreams = 8;
  // An odd number of lines apart, so that the streams fall in different cache sets.
  const int64_t length = ((size / kStreams / 64 - 1) | 1) * 64;
  I32 sums[kParts] = {};
  for (int64_t at = 0; at < length; at += 64) {
    Unroll<kStreams>([&](auto stream) {
      const auto* line = reinterpret_cast<const int32_t*>(bytes + stream * length + at);
      kFromMemory ? PrefetchToL2(line, 512) : PrefetchToL1(line, 512);
      Unroll<kParts>([&](auto part) { sums[part] = Add(sums[part], Load(line + part * kLanes)); });
    });
  }
  int32_t total = 0;
  Unroll<kParts>([&](auto part) { total += ReduceAdd(sums[part]); });
  return total;
}

// Data in memory is prefetched to L2, which keeps more lines in flight. Data that is already in a
// cache is prefetched to L1, since that last move is what the loads wait for.
int32_t Read(const char* bytes, int64_t size) {
  constexpr int64_t kCachedBytes = int64_t{8} << 20;
  return size > kCachedBytes ? ReadStreams<true>(bytes, size) : ReadStreams<false>(bytes, size);
}

LANEWISE_HOT_LOOP int64_t MultiplyFloats(int64_t rounds) {
  F32 sums[kChains] = {};
  F32 factor = Splat(0.0F);
  Keep(factor);
  for (int64_t round = 0; round < rounds; ++round) {
    Unroll<kChains>([&](auto i) {
      sums[i] = MulAdd(factor, factor, sums[i]);
      Keep(sums[i]);
    });
  }
  return rounds * kChains * kLanes;
}

LANEWISE_HOT_LOOP int64_t MultiplyBytes(int64_t rounds) {
  constexpr int8_t kZeros[64] = {};
  I32 sums[kChains] = {};
  Bytes factor = LoadBytes(kZeros);
  for (int64_t round = 0; round < rounds; ++round) {
    Unroll<kChains>([&](auto i) {
      Keep(factor);
      sums[i] = DotLanes(sums[i], factor, factor);
      Keep(sums[i]);
    });
  }
  return rounds * kChains * kVectorBytes;
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr ProbeKernels kProbeKernels = {simd::Read, simd::MultiplyFloats,
                                               simd::MultiplyBytes};

}  // namespace lanewise::LANEWISE_ISA
