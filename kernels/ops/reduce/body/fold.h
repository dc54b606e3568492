// The loop that all the reductions share. It reduces each row a piece at a time, and works on
// several far-apart rows at once: that keeps several streams of memory in flight, and gives the
// adders independent sums.
#pragma once

#include "kernels/ops/reduce/kernel_table.h"
#include "kernels/ops/shared/lanes.h"

namespace lanewise::simd {
namespace {

inline constexpr int kFoldStreams = Least(8, kRegisters / 2 / kParts);
inline constexpr int64_t kFoldAheadBytes = 512;

// The loop is specialised by two types, which table.cc defines.
//
// A Fold is the arithmetic. kLabelled says whether it reads `b`, and kNeutral is an input that
// changes nothing. Take(a, b) maps the inputs to a vector, Join(x, y) combines two such vectors,
// and Finish(value) maps a piece's combined value to its result.
//
// A Sink stores the results. It gets TakePiece for each piece of a row, and then EndRow.

template <typename T, typename Fold, typename Vector>
LANEWISE_INLINE T JoinLanes(Vector v) {
  if constexpr (sizeof(v) > 16) {
    struct Halves {
      Vec<T, sizeof(Vector) / 2> low, high;
    };
    const auto halves = __builtin_bit_cast(Halves, v);
    return JoinLanes<T, Fold>(Fold::Join(halves.low, halves.high));
  } else if constexpr (sizeof(T) == 8) {
    return Fold::Join(v, __builtin_shufflevector(v, v, 1, 0))[0];
  } else {
    v = Fold::Join(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
    return Fold::Join(v, __builtin_shufflevector(v, v, 1, 0, 3, 2))[0];
  }
}

template <typename T, typename Fold, int kCount>
LANEWISE_INLINE T JoinParts(const Vec<T> (&parts)[kCount]) {
  if constexpr (kCount == 1) {
    return JoinLanes<T, Fold>(parts[0]);
  } else {
    Vec<T> halves[kCount / 2];
    Unroll<kCount / 2>([&](auto i) { halves[i] = Fold::Join(parts[i], parts[i + kCount / 2]); });
    return JoinParts<T, Fold>(halves);
  }
}

// Loads `count` values from index `at`, and fills the other lanes with `neutral`. The array has
// `size` values that may be read.
template <typename T>
LANEWISE_INLINE Vec<T> LoadFirst(const T* values, int64_t at, int64_t count, int64_t size,
                                 T neutral) {
  static constexpr T kCounting[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Vec<T> v =
      at + kLanesOf<T> <= size ? LoadLanes(values + at) : LoadLanes(values + at, count);
  return LoadLanes(kCounting) < static_cast<T>(count) ? v : Repeat(neutral);
}

// Reduces kStreams consecutive runs of `each` rows, starting at row `first`. It takes one row from
// every run at a time.
template <typename T, int kStreams, typename Fold, typename Sink>
LANEWISE_HOT_LOOP void FoldRuns(const ReduceArgs args, const Fold fold, int64_t first,
                                int64_t each) {
  const auto* a = reinterpret_cast<const T*>(args.a);
  const auto* b = reinterpret_cast<const T*>(args.b);
  const int64_t apart = each * args.length;
  const int64_t size = args.rows * args.length;
  for (int64_t row = first; row < first + each; ++row) {
    Sink sinks[kStreams];
    for (int64_t start = 0; start < args.length; start += kReducePiece) {
      const int64_t end = row * args.length + Least(start + kReducePiece, args.length);
      Vec<T> lanes[kStreams][kParts];
      Unroll<kStreams * kParts>([&](auto i) {
        lanes[i / kParts][i % kParts] = fold.Take(Repeat(Fold::kNeutral), Repeat(Fold::kNeutral));
      });
      const auto add = [&](auto stream, auto part, int64_t at, const auto& load) {
        at += stream * apart + part * kLanesOf<T>;
        const Vec<T> taken = fold.Take(load(a, at), Fold::kLabelled ? load(b, at) : Vec<T>{});
        lanes[stream][part] = Fold::Join(lanes[stream][part], taken);
      };
      const auto request = [&](auto stream, int64_t at) {
        PrefetchToL1(a + at + stream * apart, kFoldAheadBytes);
        if constexpr (Fold::kLabelled) PrefetchToL1(b + at + stream * apart, kFoldAheadBytes);
      };
      int64_t at = row * args.length + start;
      for (; at + kLineOf<T> <= end; at += kLineOf<T>) {
        Unroll<kStreams>([&](auto stream) {
          request(stream, at);
          Unroll<kParts>([&](auto part) {
            add(stream, part, at,
                [](const T* from, int64_t i) { return LoadedOnce(LoadLanes(from + i)); });
          });
        });
      }
      Unroll<kParts>([&](auto part) {
        const int64_t count = end - at - part * kLanesOf<T>;
        if (count <= 0) return;
        Unroll<kStreams>([&](auto stream) {
          if constexpr (part == 0) request(stream, at);
          add(stream, part, at, [&](const T* from, int64_t i) {
            return LoadFirst(from, i, count, size, Fold::kNeutral);
          });
        });
      });
      Unroll<kStreams>([&](auto stream) {
        sinks[stream].TakePiece(args, row + stream * each, start,
                                Fold::Finish(JoinParts<T, Fold>(lanes[stream])));
      });
    }
    for (int stream = 0; stream < kStreams; ++stream)
      sinks[stream].EndRow(args, row + stream * each);
  }
}

template <typename T, typename Sink, typename Fold>
void FoldRows(const ReduceArgs& args, const Fold& fold) {
  constexpr int kStreams = Fold::kLabelled ? Most(kFoldStreams / 2, 1) : kFoldStreams;
  const int64_t each = args.rows / kStreams;
  FoldRuns<T, kStreams, Fold, Sink>(args, fold, 0, each);
  FoldRuns<T, 1, Fold, Sink>(args, fold, each * kStreams, args.rows - each * kStreams);
}

}  // namespace
}  // namespace lanewise::simd
