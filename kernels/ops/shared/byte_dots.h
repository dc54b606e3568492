// Exact products of byte rows with int8 digits: the heads' 6-bit codes, or dense int8 weights. Rows
// lie across lanes, so no sum needs reducing. kLines is the lines in a group: 3 or 4.
//
// The panel is [group of 16 columns][unit][16 * Dot::kQueries bytes]; a unit is the Dot::kQueries
// digit rows that one Dot::Multiply handles.
#pragma once

#include "kernels/ops/shared/byte_dot_args.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline constexpr int kSumRegisters = kRegisters / 2;

// How many vectors of rows to run against `units` units: as many as the registers hold, so that
// few queries still give independent sums and several memory streams. A power of two.
template <typename Dot>
constexpr int RowVectorsFor(int units) {
  int vectors = 8;
  while (vectors > kVectorsPerBroadcast && vectors * units * Dot::kQueries > kSumRegisters)
    vectors /= 2;
  return vectors;
}

// The digit rows that are multiplied together, as one of `count` shares.
struct RowShare {
  int64_t index;
  int64_t count;
  int64_t first_unit;
};

// With at most this many units, the loop waits for memory rather than for the multipliers. It then
// reads the weights as several long streams, and prefetches a short way ahead.
inline constexpr int kMostStreamingUnits = 4;

// `vector` counts vectors of kLanes rows from the first tile. If the kVectors vectors fill several
// tiles, each of those lies `apart` tiles past the one before.
template <int kLines, typename Dot, int kVectors, int kUnits>
LANEWISE_HOT_LOOP void ByteTile(const ByteDotArgs& args, int64_t vector, int64_t apart,
                                const RowShare& rows_now) {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kGroupBytes = kLines * kLineBytes;
  constexpr int64_t kUnitBytes = kByteTile * Dot::kQueries;
  constexpr int kTiles = (kVectors + kParts - 1) / kParts;
  constexpr int kTogether = Least(kVectors, kVectorsPerBroadcast);
  const int64_t tile_bytes = args.width / kByteTile * kGroupBytes;
  const int64_t apart_bytes = apart * tile_bytes;
  const int64_t panel_stride = (args.digit_rows + Dot::kQueries - 1) / Dot::kQueries * kUnitBytes;
  const int8_t* panel = args.panel + rows_now.first_unit * kUnitBytes;
  const uint8_t* codes = args.codes + vector / kParts * tile_bytes + vector % kParts * kVectorBytes;

  // With few queries memory sets the pace, and each tile's stream is requested just ahead: to L2,
  // since the streams share L1 sets. With more, each sweep over these tiles requests its share of
  // the next ones. Memory is fastest with several streams, but among four sweeps the whole request
  // for a group is one line.
  constexpr int kSweepsPerShare = kTiles * kParts / kVectors;
  constexpr bool kNear = kUnits <= kMostStreamingUnits && kSweepsPerShare == 1;
  const int64_t sweeps = rows_now.count * kSweepsPerShare;
  const int64_t sweep = vector % kSweepsPerShare * rows_now.count + rows_now.index;
  constexpr int kStreams = kSweepsPerShare >= 4 ? 1 : Least(kTiles, 2) * kLines;
  const int64_t stream_bytes = kTiles * tile_bytes / kStreams;
  const int64_t advance = (kTiles * kGroupBytes / kStreams + sweeps - 1) / sweeps;
  int64_t ahead = kTiles * tile_bytes + sweep * stream_bytes / sweeps;

  typename Dot::Sums sums[kVectors][kUnits];
  Unroll<kVectors>([&](auto v) { Unroll<kUnits>([&](auto u) { sums[v][u] = Dot::Zero(); }); });
  for (int64_t offset = 0; offset < tile_bytes; offset += kGroupBytes) {
    if constexpr (kNear) {
      Unroll<kLines * kTiles>([&](auto i) {
        PrefetchToL2(codes + offset + i / kLines * apart_bytes, (18 + i % kLines) * kLineBytes);
      });
    } else {
      Unroll<kStreams>([&](auto i) { PrefetchToL2(codes, ahead + i * stream_bytes); });
      ahead += advance;
    }
    Unroll<kVectors / kTogether>([&](auto set) {
      Bytes rows[kTogether][4];
      Unroll<kTogether>([&](auto i) {
        constexpr int v = set * kTogether + i;
        const uint8_t* group =
            codes + offset + v / kParts * apart_bytes + v % kParts * kVectorBytes;
        const auto line = [&](int index) { return LoadBytes(group + index * kLineBytes); };
        if constexpr (kLines == 3) {
          Unpack6(line(0), line(1), line(2), rows[i]);
        } else {
          Unroll<4>([&](auto j) { rows[i][j] = line(j); });
        }
        Dot::Arrange(rows[i]);
      });
      if constexpr (kUnits > 1) panel = Opaque(panel);
      Unroll<kUnits>([&](auto u) {
        Unroll<kTogether>([&](auto i) {
          auto& sum = sums[set * kTogether + i][u];
          sum = Dot::template Multiply<kLines == 4>(sum, rows[i], panel + u * kUnitBytes);
        });
      });
    });
    panel += panel_stride;
  }
  const int64_t stride = args.dots_stride;
  int32_t* dots = args.dots + rows_now.first_unit * Dot::kQueries * stride + vector * kLanes;
  Unroll<kUnits>([&](auto u) {
    Unroll<kVectors>([&](auto v) {
      const int64_t row = v / kParts * apart * kByteTile + v % kParts * kLanes;
      Dot::Write(sums[v][u], dots + u * Dot::kQueries * stride + row, stride);
    });
  });
}

template <int kLines, typename Dot>
void ByteDotsWith(const ByteDotArgs& args) {
  // Weights need no unpacking, so with VNNI there are registers for two more rows.
  constexpr int kSpare = kLines == 4 && kLanes == 16 && kWideDots ? 2 : 0;
  constexpr int kMaxUnits = kSumRegisters / Dot::kQueries / kVectorsPerBroadcast + kSpare;
  const int64_t units = (args.digit_rows + Dot::kQueries - 1) / Dot::kQueries;
  const int64_t shares = (units + kMaxUnits - 1) / kMaxUnits;
  const int64_t vectors = args.tiles * kParts;
  // With several shares, each tile gets them all while it is in the L1 cache.
  const int64_t at_once = shares == 1 ? vectors : kParts * kVectorsPerBroadcast;
  for (int64_t begin = 0; begin < vectors; begin += at_once) {
    const int64_t end = Least(begin + at_once, vectors);
    for (int64_t index = 0; index < shares; ++index) {
      const RowShare rows_now = {index, shares, units * index / shares};
      WithConstant<kMaxUnits>(units * (index + 1) / shares - rows_now.first_unit, [&](auto count) {
        constexpr int kVectors = RowVectorsFor<Dot>(decltype(count)::value);
        int64_t vector = begin;
        if constexpr (count <= kMostStreamingUnits && kVectors > kParts) {
          // The tiles are cut into equal runs, which are read side by side. Each run is then one
          // long stream, whose requests lead from one tile into the next.
          const int64_t run = (end - begin) / kVectors;
          for (int64_t tile = 0; tile < run; ++tile)
            ByteTile<kLines, Dot, kVectors, count>(args, begin + tile * kParts, run, rows_now);
          vector += run * kVectors;
        } else {
          for (; vector + kVectors <= end; vector += kVectors)
            ByteTile<kLines, Dot, kVectors, count>(args, vector, 1, rows_now);
        }
        for (; vector < end; ++vector) ByteTile<kLines, Dot, 1, count>(args, vector, 1, rows_now);
      });
    }
  }
}

template <int kLines>
void ByteDots(const ByteDotArgs& args) {
  args.digit_rows == 1 ? ByteDotsWith<kLines, SingleDot>(args)
                       : ByteDotsWith<kLines, BatchDot>(args);
}

template <typename Dot>
void InterleaveWith(const int8_t* digits, int64_t stride, int rows, int64_t width, int8_t* panel) {
  for (int64_t k = 0; k < width; k += kByteTile) {
    for (int row = 0; row < rows; row += Dot::kQueries) {
      Dot::Interleave(digits + row * stride + k, stride, panel);
      panel += kByteTile * Dot::kQueries;
    }
  }
}

// NOLINTBEGIN(misc-redundant-expression): on most sets the two Dots are one.
inline void Interleave(const int8_t* digits, int64_t stride, int rows, int64_t width,
                       int8_t* panel) {
  rows == 1 ? InterleaveWith<SingleDot>(digits, stride, rows, width, panel)
            : InterleaveWith<BatchDot>(digits, stride, rows, width, panel);
}
// NOLINTEND(misc-redundant-expression)

}  // namespace
}  // namespace lanewise::simd
