// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/reduce/body/fold.h"
#include "kernels/ops/reduce/kernel_table.h"

namespace lanewise::simd {
namespace {

template <typename T>
struct Sum {
  static constexpr bool kLabelled = false;
  static constexpr T kNeutral = 0;
  static Vec<T> Take(Vec<T> a, Vec<T> /*b*/) { return a; }
  static auto Join(auto x, auto y) { return x + y; }
  static T Finish(T value) { return value; }
};

template <typename T>
struct SumOfSquares : Sum<T> {
  static Vec<T> Take(Vec<T> a, Vec<T> /*b*/) { return a * a; }
};

template <typename T>
struct Errors : Sum<T> {
  static constexpr bool kLabelled = true;
  Vec<T> Take(Vec<T> a, Vec<T> b) const {
    const Vec<T> one = Repeat(T{1});
    const Vec<T> predicted = a > threshold ? one : Vec<T>{};
    return b > threshold ? one - predicted : predicted;
  }
  T threshold;
};

// A minimum or a maximum. The maximum is computed as -min(-values).
template <typename T, bool kMax>
struct Extreme {
  static constexpr bool kLabelled = false;
  static constexpr T kNeutral = kMax ? -__builtin_inff() : __builtin_inff();
  static Vec<T> Take(Vec<T> a, Vec<T> /*b*/) { return kMax ? -a : a; }
  static auto Join(auto x, auto y) { return Smaller(x, y); }
  static T Finish(T value) { return kMax ? -value : value; }
};

template <typename T>
struct EachPiece {
  static void TakePiece(const ReduceArgs& args, int64_t row, int64_t start, T value) {
    const int64_t pieces = (args.length + kReducePiece - 1) / kReducePiece;
    reinterpret_cast<T*>(args.y)[row * pieces + start / kReducePiece] = value;
  }
  static void EndRow(const ReduceArgs& /*args*/, int64_t /*row*/) {}
};

template <typename T>
struct Count {
  void TakePiece(const ReduceArgs& /*args*/, int64_t /*row*/, int64_t /*start*/, T value) {
    total += static_cast<int64_t>(value);
  }
  void EndRow(const ReduceArgs& args, int64_t row) const {
    reinterpret_cast<int64_t*>(args.y)[row] = total;
  }
  int64_t total = 0;
};

// A mask of the lanes that hold `most`, which may be NaN. It has a bit for each 32 bits of the
// vector, so two for an f64 lane.
template <typename T>
LANEWISE_INLINE uint64_t MaskOfWinners(Vec<T> v, T most) {
  constexpr uint32_t kAll = (1U << kLanes) - 1;
  if constexpr (sizeof(T) == 4) {
    const auto floats = __builtin_bit_cast(F32, v);
    return __builtin_isnan(most) ? MaskAtLeast(floats, floats) ^ kAll
                                 : MaskAtLeast(floats, Splat(most));
  }
  // Seen as floats, the comparison's lanes are zero where it is false and NaN where it is true.
  const auto wins =
      __builtin_isnan(most) ? v != v : v == most;  // NOLINT(misc-redundant-expression)
  return MaskAtLeast(__builtin_bit_cast(F32, wins), Splat(0.0F)) ^ kAll;
}

// Finds the index of the first NaN, or else of the first of the largest values. It remembers which
// piece has the largest maximum, and reads only that piece again.
template <typename T>
struct Argmax {
  void TakePiece(const ReduceArgs& /*args*/, int64_t /*row*/, int64_t start, T value) {
    if (__builtin_isnan(most) || value <= most) return;
    most = value;
    at = start;
  }
  void EndRow(const ReduceArgs& args, int64_t row) {
    const auto* a = reinterpret_cast<const T*>(args.a) + row * args.length;
    const int64_t readable = (args.rows - row) * args.length;
    // A branch on each vector would often be mispredicted, so this tests several vectors at a time,
    // or half as many if they hold the rest of the row. Lanes beyond the row do no harm, since they
    // come after the winner.
    constexpr int kMost = 64 / kLanes;
    constexpr int64_t kHalf = kMost / 2 * kLanesOf<T>;
    for (uint64_t mask = 0;; at += kMost * kLanesOf<T>) {
      const auto search = [&](auto vectors) {
        Unroll<vectors>([&](auto i) {
          mask |= MaskOfWinners(LoadLanes(a + at + i * kLanesOf<T>), most) << (i * kLanes);
        });
      };
      if (at + kHalf < args.length && at + 2 * kHalf <= readable) {
        search(Constant<kMost>{});
      } else if (at + kHalf >= args.length && at + kHalf <= readable) {
        search(Constant<kMost / 2>{});
      } else {
        for (int64_t from = at, bit = 0; bit < 64 && from < args.length;
             from += kLanesOf<T>, bit += kLanes) {
          const bool whole = from + kLanesOf<T> <= readable;
          mask |= MaskOfWinners(whole ? LoadLanes(a + from) : LoadLanes(a + from, readable - from),
                                most)
                  << bit;
        }
      }
      if (mask == 0) continue;
      reinterpret_cast<int64_t*>(args.y)[row] = at + __builtin_ctzll(mask) / (sizeof(T) / 4);
      return;
    }
  }
  T most = -__builtin_inff();
  int64_t at = 0;
};

// Writes error marks. These are plain loops, because the compiler vectorises them well and knows
// each instruction set's way to narrow a mask to bytes.
template <typename T>
LANEWISE_HOT_LOOP void Mark(const T* __restrict a, const T* __restrict b, T threshold,
                            int64_t count, uint8_t* __restrict marks) {
  constexpr int kStreams = 4;
  constexpr int64_t kAtOnce = 64;
  const auto mark = [&](int64_t first, int64_t length) {
    for (int64_t i = first; i < first + length; ++i)
      marks[i] = (a[i] > threshold) != (b[i] > threshold);
  };
  const int64_t share = count / kStreams / kAtOnce * kAtOnce;
  for (int64_t first = 0; first < share; first += kAtOnce) {
    for (int64_t at = first; at < kStreams * share; at += share) {
      Unroll<kAtOnce / kLineOf<T>>([&](auto line) {
        PrefetchToL1(a + at + line * kLineOf<T>, kFoldAheadBytes);
        PrefetchToL1(b + at + line * kLineOf<T>, kFoldAheadBytes);
      });
      PrefetchToL1(marks + at, kFoldAheadBytes);
      mark(at, kAtOnce);
    }
  }
  mark(kStreams * share, count - kStreams * share);
}

template <typename T>
void ReduceAs(const ReduceArgs& args) {
  const auto threshold = static_cast<T>(args.threshold);
  switch (args.op) {
    case ReduceOp::kSum:
      return FoldRows<T, EachPiece<T>>(args, Sum<T>());
    case ReduceOp::kSumSquares:
      return FoldRows<T, EachPiece<T>>(args, SumOfSquares<T>());
    case ReduceOp::kMax:
      return FoldRows<T, EachPiece<T>>(args, Extreme<T, true>());
    case ReduceOp::kMin:
      return FoldRows<T, EachPiece<T>>(args, Extreme<T, false>());
    case ReduceOp::kArgmax:
      return FoldRows<T, Argmax<T>>(args, Extreme<T, true>());
    case ReduceOp::kErrorCount:
      return FoldRows<T, Count<T>>(args, Errors<T>{{}, threshold});
    case ReduceOp::kErrorMarks:
      return Mark(reinterpret_cast<const T*>(args.a), reinterpret_cast<const T*>(args.b), threshold,
                  args.rows * args.length, reinterpret_cast<uint8_t*>(args.y));
  }
}

void Reduce(const ReduceArgs& args) {
  WithF32OrF64(args.dtype, [&](auto zero) { ReduceAs<decltype(zero)>(args); });
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr ReduceKernels kReduceKernels = {.reduce = simd::Reduce};

}  // namespace lanewise::LANEWISE_ISA
