// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/attention/kernel_table.h"
#include "kernels/ops/values/body/activations.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

void Rotate(float* values, int64_t heads, int64_t head_width, const float* turns) {
  const int64_t half = head_width / 2;
  for (float* head = values; head != values + heads * head_width; head += head_width) {
    AcrossRow(half, [&](int64_t at, auto count) {
      const F32 cosine = LoadSome(turns + at, count);
      const F32 sine = LoadSome(turns + half + at, count);
      const F32 first = LoadSome(head + at, count);
      const F32 second = LoadSome(head + half + at, count);
      StoreSome(MulAdd(first, cosine, Negate(Mul(second, sine))), head + at, count);
      StoreSome(MulAdd(second, cosine, Mul(first, sine)), head + half + at, count);
    });
  }
}

LANEWISE_INLINE float Dot(const float* a, const float* b, int64_t width) {
  F32 sums[kParts];
  Unroll<kParts>([&](auto part) { sums[part] = Splat(0.0F); });
  int64_t k = 0;
  for (; k + kLogicalLanes <= width; k += kLogicalLanes) {
    Unroll<kParts>([&](auto part) {
      sums[part] = MulAdd(Load(a + k + part * kLanes), Load(b + k + part * kLanes), sums[part]);
    });
  }
  if (k < width) {
    Unroll<kParts>([&](auto part) {
      const int64_t at = Least(k + part * kLanes, width);
      const int64_t count = Least(width - at, kLanes);
      sums[part] = MulAdd(LoadSome(a + at, count), LoadSome(b + at, count), sums[part]);
    });
  }
  return ReduceAddParts(sums);
}

// Calls body(p, where position p's row starts in a ring), from the oldest to the newest.
template <typename Body>
LANEWISE_INLINE void ForEachPosition(const AttendArgs& args, const Body& body) {
  const int64_t before_wrap = Least(args.positions, args.slots - args.first);
  for (int64_t p = 0; p < before_wrap; ++p) body(p, (args.first + p) * args.head_width);
  for (int64_t p = before_wrap; p < args.positions; ++p)
    body(p, (p - before_wrap) * args.head_width);
}

// Scores one query against the keys. Leaves the softmax's numerators in `weights`, and returns
// their sum.
LANEWISE_INLINE float Weigh(const AttendArgs& args, const float* query, bool cold, float* weights) {
  constexpr int64_t kLine = 16;
  constexpr int64_t kFloatsAhead = 1024;
  const int64_t width = args.head_width;
  for (int64_t at = 0; cold && at < Least(kFloatsAhead, args.positions * width); at += kLine)
    PrefetchToL1(args.keys, (args.first * width + at) * sizeof(float));
  float best = -__builtin_inff();
  float poison = 0;  // Stays zero unless a score is NaN or infinite.
  ForEachPosition(args, [&](int64_t p, int64_t row) {
    const bool more_keys = p * width + kFloatsAhead < args.positions * width;
    for (int64_t at = row; cold && at < row + width; at += kLine) {
      if (more_keys) PrefetchToL1(args.keys, (at + kFloatsAhead) * sizeof(float));
      PrefetchToL2(args.values, at * sizeof(float));
    }
    const float score = Dot(query, args.keys + row, width) * args.scale;
    weights[p] = score;
    best = score > best ? score : best;
    poison += score * 0;
  });
  AcrossRow(args.positions, [&](int64_t at, auto count) {
    // Lanes past the end hold 0, which may be above the best score. Abs keeps their exponent from
    // being positive.
    const F32 gap = Abs(Sub(LoadSome(weights + at, count), Splat(best)));
    StoreSome(ExpOfNegative(Negate(gap)), weights + at, count);
  });
  float sum = poison;
  for (int64_t p = 0; p < args.positions; ++p) sum += weights[p];
  return sum;
}

void Attend(const AttendArgs& given) {
  constexpr int kVectors = 8;  // Independent sums, enough to hide the latency of a multiply-add.
  const AttendArgs args = given;
  const int64_t width = args.head_width;
  for (int64_t head = 0; head < args.heads; ++head) {
    float weights[kMaxWindow];
    const F32 inverse =
        Splat(1 / Weigh(args, args.queries + head * width, args.cold && head == 0, weights));
    const auto average = [&](int64_t at, auto vectors, auto count) {
      constexpr int kCount = decltype(vectors)::value;
      F32 sums[kCount];
      Unroll<kCount>([&](auto i) { sums[i] = Splat(0.0F); });
      ForEachPosition(args, [&](int64_t p, int64_t row) {
        const F32 weight = Splat(weights[p]);
        Unroll<kCount>([&](auto i) {
          sums[i] = MulAdd(weight, LoadSome(args.values + row + at + i * kLanes, count), sums[i]);
        });
      });
      Unroll<kCount>([&](auto i) {
        StoreSome(Mul(sums[i], inverse), args.out + head * width + at + i * kLanes, count);
      });
    };
    int64_t at = 0;
    for (; at + kVectors * kLanes <= width; at += kVectors * kLanes)
      average(at, Constant<kVectors>(), Constant<kLanes>());
    for (; at + kVectors / 2 * kLanes <= width; at += kVectors / 2 * kLanes)
      average(at, Constant<kVectors / 2>(), Constant<kLanes>());
    for (; at < width; at += kLanes) average(at, Constant<1>(), Least(width - at, kLanes));
  }
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr AttentionKernels kAttentionKernels = {
    .rotate = simd::Rotate,
    .attend = simd::Attend,
};

}  // namespace lanewise::LANEWISE_ISA
