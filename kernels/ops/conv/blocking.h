// Plans one call of a convolution: how its tiles are grouped into blocks that fit the cache, how
// threads share them, and how much scratch memory a block needs. None of this changes a result's
// bits. product.cc runs the plan.
#pragma once

#include "absl/container/inlined_vector.h"
#include "kernels/ops/conv/conv.h"

namespace lanewise {

// Multiply-adds for one tile, with an allowance for its transforms.
int64_t TileWork(const Conv& conv);

// A stretch of rows whose tiles are numbered together: one signal's rows or, if the layer has
// frames, the rows of one frame, counted from that frame's start.
struct ConvPiece {
  ConvRows rows;
  Range tiles;
  int64_t first_unit;  // How many units the pieces before it have.
};

// A unit is a group of tiles that must be computed together. A block is a range of units, and may
// take in several pieces. Sizes of memory are in floats.
struct ConvBlocking {
  static constexpr int64_t kChunkStrips = PlanesArgs::kTileStrips;
  // A thread is only worth waking for at least this many multiply-adds.
  static constexpr int64_t kWorkPerThread = int64_t{1} << 18;

  // At least one of `signals` must have outputs.
  ConvBlocking(const Conv& conv, absl::Span<const ConvRows> signals, const ConvFusion& fusion,
               int threads);

  absl::InlinedVector<ConvPiece, 1> pieces;
  int64_t unit;         // Tiles in a unit.
  int64_t fused_width;  // Channels of y, after any gate.
  int64_t units = 0;
  int64_t tiles = 0;
  int64_t blocks;
  int64_t block_units;
  bool shared;       // Whether threads share each block, rather than take blocks of their own.
  int64_t capacity;  // The most tiles that are transformed at a time.
  // The distances from one strip of a plane to the next, and from one plane to the next before and
  // after the products.
  int64_t pitch;
  int64_t input_plane;
  int64_t output_plane;
  // Whether the products overwrite input planes that have been used.
  bool in_place;
  // How many strips of output are multiplied through all the planes, and written to y, before the
  // next ones start.
  int64_t chunk;
  int64_t pair_scratch;
  // The size of the products' memory, which starts with `pair_scratch` floats for the kernel.
  int64_t sums;
  // The sizes of a block's copy of x after the prologue, and of y before the gate.
  int64_t activated = 0;
  int64_t ungated = 0;

 private:
  void AddPieces(const Conv& conv, const ConvRows& rows);
};

}  // namespace lanewise
