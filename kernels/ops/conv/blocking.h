// How the tiles of one call of a convolution are cut into blocks.
#pragma once

#include "absl/container/inlined_vector.h"
#include "kernels/ops/conv/conv.h"

namespace lanewise {

// Multiply-adds for one tile, with an allowance for its transforms.
int64_t TileWork(const Conv& conv);

// One signal's rows or, if the layer has frames, one frame of them, counted from its own start.
struct ConvPiece {
  ConvRows rows;
  Range tiles;
  int64_t first_unit;  // How many units the pieces before it have.
};

// A block is a range of units, and may take in several pieces. Sizes of memory are in floats.
struct ConvBlocking {
  static constexpr int64_t kChunkStrips = PlanesArgs::kTileStrips;
  // Less than this is not worth another thread.
  static constexpr int64_t kWorkPerThread = int64_t{1} << 18;

  // At least one signal has outputs.
  ConvBlocking(const Conv& conv, absl::Span<const ConvRows> signals, const ConvFusion& fusion,
               int threads);

  absl::InlinedVector<ConvPiece, 1> pieces;
  int64_t unit;         // Tiles that stay together.
  int64_t fused_width;  // Of y, after any gate.
  int64_t units = 0;
  int64_t tiles = 0;
  int64_t blocks;
  int64_t block_units;
  bool shared;       // The threads work on each block together.
  int64_t capacity;  // Tiles that are transformed at a time.
  int64_t pitch;
  int64_t input_plane;
  int64_t output_plane;
  bool in_place;
  int64_t chunk;  // Strips that go through all the planes, and back to y, before the next ones.
  int64_t pair_scratch;
  int64_t sums;  // With that scratch before them.
  int64_t activated = 0;
  int64_t ungated = 0;

 private:
  void AddPieces(const Conv& conv, const ConvRows& rows);
};

}  // namespace lanewise
