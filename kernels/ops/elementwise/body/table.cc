// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/elementwise/kernel_table.h"
#include "kernels/ops/shared/lanes.h"

namespace lanewise::simd {
namespace {

// One core reaches its memory bandwidth only when it reads or writes about this many streams at
// once.
constexpr int kStreams = 8;
constexpr int64_t kAheadBytes = 512;
constexpr int kRun = 4;  // Vectors in each turn of the loop for data that is in a cache.

template <typename T>
struct Array {
  static constexpr int kStreams = 1;
  LANEWISE_INLINE void Request(int64_t at) const { PrefetchToL1(values + at, kAheadBytes); }
  LANEWISE_INLINE Vec<T> At(int64_t at) const { return LoadedOnce(LoadLanes(values + at)); }
  // Loads kRun vectors. It may read up to a cache line beyond each end of them.
  LANEWISE_INLINE void Run(int64_t at, F32 (&run)[kRun]) const {
    LoadRun(reinterpret_cast<const float*>(values + at), run);
  }
  LANEWISE_INLINE Vec<T> Few(int64_t at, int64_t count) const {
    return LoadLanes(values + at, count);
  }
  const T* values;
};

template <typename T>
struct Repeated {
  static constexpr int kStreams = 0;
  LANEWISE_INLINE void Request(int64_t /*at*/) const {}
  LANEWISE_INLINE Vec<T> At(int64_t /*at*/) const { return value; }
  LANEWISE_INLINE void Run(int64_t /*at*/, F32 (&run)[kRun]) const {
    Unroll<kRun>([&](auto i) { run[i] = __builtin_bit_cast(F32, value); });
  }
  LANEWISE_INLINE Vec<T> Few(int64_t /*at*/, int64_t /*count*/) const { return value; }
  Vec<T> value;
};

template <typename T, typename A, typename B, typename Op>
LANEWISE_HOT_LOOP void Map(const A a, const B b, int64_t count, T* y, bool from_memory,
                           const Op op) {
  constexpr int64_t kWidth = kLanesOf<T>;
  const auto whole = [&](int64_t at) {
    const Vec<T> result = op(a.At(at), b.At(at));
    __builtin_memcpy(y + at, &result, sizeof(result));
  };
  const auto in_order = [&](int64_t at, int64_t end) {
    for (; at + kWidth <= end; at += kWidth) whole(at);
    if (at == end) return;
    const Vec<T> result = op(a.Few(at, end - at), b.Few(at, end - at));
    CopyFew<kWidth>(reinterpret_cast<const T*>(&result), end - at, y + at);
  };
  // A store that straddles two cache lines takes twice as long.
  int64_t done = Least(count, -reinterpret_cast<uintptr_t>(y) % 64 / sizeof(T));
  in_order(0, done);
  if (from_memory && count > 1024) {
    constexpr int kPieces = (kStreams + 1) / (A::kStreams + B::kStreams + 1);
    // Each piece is an odd number of cache lines long, so that the pieces fall in different cache
    // sets.
    const int64_t piece = (((count - done) / kPieces / kLineOf<T> - 1) | 1) * kLineOf<T>;
    for (int64_t first = done; first < done + piece; first += kLineOf<T>) {
      Unroll<kPieces>([&](auto i) {
        const int64_t at = first + i * piece;
        a.Request(at);
        b.Request(at);
        PrefetchToL1(y + at, kAheadBytes);
        Unroll<kParts>([&](auto part) { whole(at + part * kWidth); });
      });
    }
    done += kPieces * piece;
  } else if (count - done > kLineOf<T>) {
    in_order(done, done + kLineOf<T>);
    for (done += kLineOf<T>; done + kRun * kWidth + kLineOf<T> <= count; done += kRun * kWidth) {
      F32 left[kRun];
      F32 right[kRun];
      // The hardware prefetches well for loads, but not for stores.
      Unroll<kRun / kParts>(
          [&](auto line) { PrefetchToL1(y + done + line * kLineOf<T>, kAheadBytes); });
      a.Run(done, left);
      b.Run(done, right);
      Unroll<kRun>([&](auto i) {
        const Vec<T> result = op(__builtin_bit_cast(Vec<T>, LoadedOnce(left[i])),
                                 __builtin_bit_cast(Vec<T>, LoadedOnce(right[i])));
        __builtin_memcpy(y + done + i * kWidth, &result, sizeof(result));
      });
    }
  }
  in_order(done, count);
}

template <typename T, typename Op>
void MapOperands(const ElementwiseArgs& args, bool from_memory, const Op op) {
  const auto* a = reinterpret_cast<const T*>(args.a);
  const auto* b = reinterpret_cast<const T*>(args.b);
  auto* y = reinterpret_cast<T*>(args.y);
  if (args.a_repeats)
    return Map(Repeated<T>{Repeat(*a)}, Array<T>{b}, args.count, y, from_memory, op);
  if (args.b_repeats)
    return Map(Array<T>{a}, Repeated<T>{Repeat(*b)}, args.count, y, from_memory, op);
  Map(Array<T>{a}, Array<T>{b}, args.count, y, from_memory, op);
}

template <typename T>
void ApplyAs(const ElementwiseArgs& args, bool from_memory) {
  using V = Vec<T>;
  switch (args.op) {
    case ElementwiseOp::kSquare:
      return Map(Array<T>{reinterpret_cast<const T*>(args.a)}, Repeated<T>{}, args.count,
                 reinterpret_cast<T*>(args.y), from_memory, [](V a, V /*b*/) { return a * a; });
    case ElementwiseOp::kMultiply:
      return MapOperands<T>(args, from_memory, [](V a, V b) { return a * b; });
    case ElementwiseOp::kAdd:
      return MapOperands<T>(args, from_memory, [](V a, V b) { return a + b; });
    case ElementwiseOp::kSubtract:
      return MapOperands<T>(args, from_memory, [](V a, V b) { return a - b; });
    case ElementwiseOp::kMin:
      return MapOperands<T>(args, from_memory, [](V a, V b) { return Smaller(a, b); });
    case ElementwiseOp::kMax:
      return MapOperands<T>(args, from_memory, [](V a, V b) { return Larger(a, b); });
  }
}

void Apply(const ElementwiseArgs& args, bool from_memory) {
  WithF32OrF64(args.dtype, [&](auto zero) { ApplyAs<decltype(zero)>(args, from_memory); });
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr ElementwiseKernels kElementwiseKernels = {.apply = simd::Apply};

}  // namespace lanewise::LANEWISE_ISA
