// The row kernel, which has positions across the lanes and reads x where it lies.
//
// The middle of a row is plain loads and multiplies. A vector near either end also loads a part of
// the neighbouring row, and replaces those lanes with the padding or the stream's history.
#pragma once

#include "kernels/ops/depthwise/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline constexpr int64_t kPrefetchBytes = 1024;  // How far ahead x and y are prefetched.

// Lane i holds first + i.
LANEWISE_INLINE F32 CountingFrom(int64_t first) {
  static constexpr float kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return Add(Load(kLaneNumbers), Splat(static_cast<float>(first)));
}

// One channel's part of RowArgs.
struct ChannelRow {
  const float* x;
  const float* before;
  const float* bias;
  float* out;
};

// The taps of any filter, which are looked up as they are needed.
template <int kPhasesOfFilter>
class ListedTaps {
 public:
  static constexpr int kPhases = kPhasesOfFilter;
  // The vectors of outputs to compute at a time, which share the work of looking a tap up.
  static constexpr int kVectors = 8;

  LANEWISE_INLINE explicit ListedTaps(const RowArgs& args) : args_(args) {}
  LANEWISE_INLINE void SetChannel(int64_t channel) { weights_ = args_.weights + channel; }
  // The column that the middle of a row counts its addresses from.
  static LANEWISE_INLINE int64_t origin() { return 0; }
  // Calls body(tap, its weight) for each tap of the phase, in order.
  template <typename Body>
  LANEWISE_INLINE void ForEach(int phase, const Body& body) const {
    for (const RowTap* tap = args_.taps[phase]; tap != args_.taps[phase + 1]; ++tap)
      body(*tap, Splat(weights_[tap->weight]));
  }

 private:
  const RowArgs& args_;
  const float* weights_ = nullptr;
};

// The taps of a short filter, whose weights stay in registers. Its phases have kFirst and kSecond
// taps, and kSecond is 0 if there is only one.
// With kAdjacent the taps are known to read adjacent columns, so on a narrow instruction set one
// load serves two taps that are a whole vector apart.
template <int kFirst, int kSecond, bool kAdjacent = false>
class HeldTaps {
 public:
  static constexpr int kPhases = kSecond == 0 ? 1 : 2;
  static constexpr int kVectors = kAdjacent && kRegisters > 16 ? 6 : kRegisters / 4;

  LANEWISE_INLINE explicit HeldTaps(const RowArgs& args) : all_weights_(args.weights) {
    Unroll<kFirst + kSecond>([&](auto k) { taps_[k] = args.taps[0][k]; });
  }
  LANEWISE_INLINE void SetChannel(int64_t channel) {
    Unroll<kFirst + kSecond>(
        [&](auto k) { weights_[k] = Splat(all_weights_[taps_[k].weight + channel]); });
  }
  LANEWISE_INLINE int64_t origin() const { return taps_[0].column; }
  template <int kPhase, typename Body>
  LANEWISE_INLINE void ForEach(Constant<kPhase> /*phase*/, const Body& body) const {
    Unroll<(kPhase == 0 ? kFirst : kSecond)>([&](auto k) {
      RowTap tap = taps_[kPhase * kFirst + k];
      if constexpr (kAdjacent) tap.column = taps_[0].column + k;
      body(tap, weights_[kPhase * kFirst + k]);
    });
  }

 private:
  const float* all_weights_;
  RowTap taps_[kFirst + kSecond];
  F32 weights_[kFirst + kSecond];
};

// Stores a vector of each phase, whose outputs alternate.
template <int kPhases>
LANEWISE_INLINE void StorePhases(F32 (&sums)[kPhases], float* out) {
  if constexpr (kPhases == 2) Zip(sums);
  Unroll<kPhases>([&](auto half) { Store(sums[half], out + half * kLanes); });
}

// Computes kCount adjacent vectors of each phase, from output `at` of that phase.
template <int kCount, typename Taps>
LANEWISE_INLINE void ConvolveMiddle(const Taps& taps, const ChannelRow& row, int64_t at) {
  constexpr int kPhases = Taps::kPhases;
  const float* const from = Opaque(row.x + at + taps.origin());
  constexpr int kLines = (kCount * kLanes + kLineChannels - 1) / kLineChannels;
  Unroll<kLines>([&](auto line) { PrefetchToL1(from, kPrefetchBytes + kLineBytes * line); });
  Unroll<kLines * kPhases>(
      [&](auto line) { PrefetchToL1(row.out + at * kPhases, kPrefetchBytes + kLineBytes * line); });
  F32 sums[kCount][kPhases];
  Unroll<kPhases>([&](auto phase) {
    Unroll<kCount>([&](auto i) { sums[i][phase] = Splat(*row.bias); });
    taps.ForEach(phase, [&](const RowTap& tap, F32 w) {
      F32 x[kCount];
      LoadRun(from + (tap.column - taps.origin()), x);
      Unroll<kCount>([&](auto i) { sums[i][phase] = MulAdd(x[i], w, sums[i][phase]); });
    });
  });
  Unroll<kCount>([&](auto i) { StorePhases(sums[i], row.out + (at + i * kLanes) * kPhases); });
}

// Computes the vector of each phase that is `left` outputs from the row's start, and the one that
// is as far from its end.
template <typename Taps>
LANEWISE_INLINE void ConvolveEdges(const RowArgs& args, const Taps& taps, const ChannelRow& row,
                                   int64_t left) {
  constexpr int kPhases = Taps::kPhases;
  const int64_t right = args.length - kLanes - left;
  PrefetchToL1(row.x + right, kPrefetchBytes);
  PrefetchToL1(row.out + right * kPhases, kPrefetchBytes);
  // In each lane, the taps from the first column up to the second read x.
  const F32 first_inside = Sub(Splat(0.0F), CountingFrom(left));
  const F32 first_beyond = Sub(Splat(0.0F), CountingFrom(right - args.width));
  F32 left_sums[kPhases];
  F32 right_sums[kPhases];
  Unroll<kPhases>([&](auto phase) {
    left_sums[phase] = right_sums[phase] = Splat(*row.bias);
    taps.ForEach(phase, [&](const RowTap& tap, F32 w) {
      const F32 column = Splat(tap.column_as_float);
      const F32 left_x = IfLess(column, first_inside, Load(row.before + left + tap.column),
                                Load(row.x + left + tap.column));
      const F32 right_x =
          IfLess(column, first_beyond, Load(row.x + right + tap.column), Splat(0.0F));
      left_sums[phase] = MulAdd(left_x, w, left_sums[phase]);
      right_sums[phase] = MulAdd(right_x, w, right_sums[phase]);
    });
  });
  StorePhases(left_sums, row.out + left * kPhases);
  StorePhases(right_sums, row.out + right * kPhases);
}

// Computes the middle from `at` to `end`, or up to a vector beyond.
template <int kCount, typename Taps>
LANEWISE_INLINE void ConvolveMiddleFrom(const Taps& taps, const ChannelRow& row, int64_t at,
                                        int64_t end) {
#pragma GCC unroll 1
  for (; end - at > (kCount - 1) * kLanes; at += kCount * kLanes)
    ConvolveMiddle<kCount>(taps, row, at);
  if constexpr (kCount > 1) ConvolveMiddleFrom<kCount / 2>(taps, row, at, end);
}

template <typename Taps>
LANEWISE_HOT_LOOP void ConvolveRowsWith(const RowArgs& given) {
  const RowArgs args = given;  // Stores could alias the original.
  // In a long row, one more vector is worth it to keep every store within a cache line.
  constexpr int64_t kLongRow = 256;
  const bool aligns = Taps::kPhases == 1 && args.length >= kLongRow;
  Taps taps(args);
  for (int64_t c = 0; c < args.channels; ++c) {
    taps.SetChannel(c);
    const ChannelRow row = {args.x + c * args.x_stride, args.before + c * args.before_stride,
                            args.bias + c, args.out + c * args.length * Taps::kPhases};
    // The middle may reach into both edges, which are written after it.
    const auto skew =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(row.out) / sizeof(float) % kLanes);
    ConvolveMiddleFrom<Taps::kVectors / Taps::kPhases>(taps, row, args.edge - (aligns ? skew : 0),
                                                       args.length - args.edge);
    for (int64_t left = 0; left < args.edge; left += kLanes) ConvolveEdges(args, taps, row, left);
  }
}

inline void ConvolveRows(const RowArgs& args) {
  const int64_t first = args.taps[1] - args.taps[0];
  const int64_t second = args.taps[2] - args.taps[1];
  if (args.phases == 1) {
    if (first == 3) return ConvolveRowsWith<HeldTaps<3, 0>>(args);
    if (first == 4) return ConvolveRowsWith<HeldTaps<4, 0>>(args);
    if (first == 5) return ConvolveRowsWith<HeldTaps<5, 0>>(args);
    if (first == 7 && args.taps[0][6].column == args.taps[0][0].column + 6)
      return ConvolveRowsWith<HeldTaps<7, 0, true>>(args);
    if (first == 7) return ConvolveRowsWith<HeldTaps<7, 0>>(args);
    return ConvolveRowsWith<ListedTaps<1>>(args);
  }
  if (first == 1 && second == 2) return ConvolveRowsWith<HeldTaps<1, 2>>(args);
  if (first == 2 && second == 1) return ConvolveRowsWith<HeldTaps<2, 1>>(args);
  if (first == 2 && second == 2) return ConvolveRowsWith<HeldTaps<2, 2>>(args);
  ConvolveRowsWith<ListedTaps<2>>(args);
}

}  // namespace
}  // namespace lanewise::simd
