// The int8 product where the multiply instruction adds pairs of products in 16 bits, as on AVX2.
//
// That instruction takes one unsigned and one signed factor, and a pair of products fits only if
// the unsigned one is at most 128. So it gets the size of a digit, and where the digit is negative
// the weight's bits are flipped, which gives -weight - 1. Flipping takes one instruction that any
// vector pipe can run, and that loads the weights too. The sizes of the negative digits, which the
// sum then lacks, are what it starts from.
#pragma once

#include "kernels/ops/shared/byte_dot_args.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Each row of digits in turn meets a patch of this many tiles, and of 16 KiB, in the L1 cache.
inline constexpr int kNarrowTiles = 8 / kParts;
inline constexpr int64_t kNarrowWidth = (16 << 10) / (kNarrowTiles * kByteTile);

struct NarrowPatch {
  const uint8_t* weights;
  int64_t tile_bytes;
  int64_t apart;  // From each of the patch's tiles to the next, in tiles.
  int64_t width;
  int64_t panel_stride;
  // For every 16 columns, `lines` lines of each tile are requested, from `ahead` bytes past its
  // start on. The rows thus share out the next patch.
  int64_t ahead;
  int64_t lines;
};

// Adds one row's products with the patch to `dots`.
template <int kTiles>
LANEWISE_HOT_LOOP void AddNarrowRow(const NarrowPatch& given, const int8_t* digits, int32_t* dots) {
  const NarrowPatch patch = given;
  I32 sums[kTiles * kParts];
  const auto place = [&](int v) {
    return dots + v / kParts * patch.apart * kByteTile + v % kParts * kLanes;
  };
  Unroll<kTiles * kParts>([&](auto v) { sums[v] = Load(place(v)); });
  const uint8_t* tiles[kTiles];
  Unroll<kTiles>([&](auto t) { tiles[t] = patch.weights + t * patch.apart * patch.tile_bytes; });
  int64_t ahead = patch.ahead;
  for (int64_t k = 0; k < patch.width; k += kByteTile, digits += patch.panel_stride) {
    for (int64_t line = 0; line < patch.lines; ++line, ahead += 64)
      Unroll<kTiles>([&](auto t) { PrefetchToL2(tiles[t], ahead); });
    Unroll<4>([&](auto quad) {
      const SplitQuad values = LoadSplitQuad(digits + 4 * quad);
      Unroll<kTiles * kParts>([&](auto v) {
        AddFlippedDot(values, tiles[v / kParts] + 64 * quad + v % kParts * kVectorBytes, sums[v]);
      });
    });
    Unroll<kTiles>([&](auto t) { tiles[t] = Opaque(tiles[t] + kByteTile * kByteTile); });
    ahead -= kByteTile * kByteTile;
  }
  Unroll<kTiles * kParts>([&](auto v) { Store(sums[v], place(v)); });
}

// Multiplies `count` tiles, `apart` from each other, by every row. After their last patch, the one
// to request lies `skip` tiles further on than it would in an unbroken stream.
inline void AddNarrowTiles(const ByteDotArgs& args, int64_t tile, int count, int64_t apart,
                           int64_t skip) {
  const int64_t rows = args.digit_rows;
  const int64_t tile_bytes = args.width * kByteTile;
  // Four rows are enough to request a whole patch. If there are more, they spread out.
  const int64_t lines = (4 + rows - 1) / rows;
  const int64_t spacing = Most(rows / 4, 1);
  for (int64_t k = 0; k < args.width; k += kNarrowWidth) {
    const int64_t width = Least(kNarrowWidth, args.width - k);
    NarrowPatch patch = {.weights = args.codes + tile * tile_bytes + k * kByteTile,
                         .tile_bytes = tile_bytes,
                         .apart = apart,
                         .width = width,
                         .panel_stride = rows * kByteTile,
                         .ahead = width * kByteTile};
    if (k + width == args.width) patch.ahead += skip * tile_bytes;
    // A single row has no use for the whole patch at once, and is faster with near requests.
    if (rows == 1) patch.ahead = 18 * 64;
    WithConstant<kNarrowTiles>(count, [&](auto tiles) {
      for (int64_t row = 0, until_request = 0, requests = 0; row < rows; ++row, --until_request) {
        patch.lines = 0;
        if (until_request == 0 && requests++ < 4) patch.lines = lines, until_request = spacing;
        AddNarrowRow<tiles>(patch, args.panel + k * rows + row * kByteTile,
                            args.dots + row * args.dots_stride + tile * kByteTile);
        patch.ahead += patch.lines * width / kByteTile * 64;
      }
    });
  }
}

inline void NarrowDots(const ByteDotArgs& args) {
  for (int64_t row = 0; row < args.digit_rows; ++row) {
    const I32 start = Splat(NegativeSizes(args.panel + row * kByteTile, args.width / kByteTile,
                                          args.digit_rows * kByteTile));
    for (int64_t i = 0; i < args.tiles * kByteTile; i += kLanes)
      Store(start, args.dots + row * args.dots_stride + i);
  }
  // Memory is fastest with several long streams, so the tiles are cut into equal runs that are read
  // side by side. At their ends they request the runs of a next call like this one.
  const int64_t run = args.tiles / kNarrowTiles;
  for (int64_t tile = 0; tile < run; ++tile)
    AddNarrowTiles(args, tile, kNarrowTiles, run, tile + 1 == run ? args.tiles - run : 0);
  if (const int left = args.tiles % kNarrowTiles; left > 0)
    AddNarrowTiles(args, args.tiles - left, left, 1, left - 1);
}

}  // namespace
}  // namespace lanewise::simd
