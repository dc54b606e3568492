#include "kernels/ops/conv/blocking.h"

#include <algorithm>

namespace lanewise {
namespace {

constexpr int64_t kTileRows = 12;  // A multiple of the rows in every register tile.
// How many tiles make a block. Weights that fit the L2 cache are cheap to read again, so blocks are
// small, which keeps their planes small. Larger weights come from memory for each block, so blocks
// are as large as they can be while their planes fit the cache.
constexpr int64_t kCachedWeightBytes = 512 << 10;
constexpr int64_t kFewestTiles = 24;
constexpr int64_t kSmallPlaneBytes = 24 << 10;
constexpr int64_t kTilesForMemory = 48;
constexpr int64_t kMostTiles = 144;
constexpr int64_t kLargePlaneBytes = 400 << 10;

// Advances a pointer, but leaves a null one null. CostOf plans a call that has sizes and no data.
template <typename T>
T* Further(T* rows, int64_t floats) {
  return rows == nullptr ? nullptr : rows + floats;
}

}  // namespace

int64_t TileWork(const Conv& conv) {
  const ConvTiling& tiling = conv.tiling();
  // A transform takes about as long as this many multiply-adds for each value of a plane.
  constexpr int64_t kTransformWork = 8;
  return SaturatingProduct({tiling.parts, tiling.matrices(), tiling.depth + kTransformWork,
                            conv.packed().strips * kStrip + kTransformWork});
}

void ConvBlocking::AddPieces(const Conv& conv, const ConvRows& rows) {
  const ConvTiling& tiling = conv.tiling();
  const auto add = [&](const ConvRows& some) {
    const Range own = tiling.TilesOf(some.axis, some.outputs);
    pieces.push_back({some, own, units});
    units += CeilDiv(own.size(), unit);
    tiles += own.size();
  };
  if (rows.outputs.size() <= 0) return;
  if (tiling.frame_positions == 0) return add(rows);
  const int64_t frame_outputs = tiling.frame_positions * tiling.rows_per_position;
  for (int64_t frame = rows.outputs.begin / frame_outputs; frame * frame_outputs < rows.outputs.end;
       ++frame) {
    const int64_t x_start = frame * tiling.frame_positions;
    const int64_t y_start = frame * frame_outputs;
    const Range inputs =
        Range{x_start - tiling.inner.reach(), x_start + tiling.frame_positions}.Within(
            rows.inputs.begin, rows.inputs.end);
    const Range outputs = rows.outputs.Within(y_start, y_start + frame_outputs);
    const int64_t skipped = (outputs.begin - rows.outputs.begin) * fused_width;
    add({.axis = rows.axis,
         .inputs = {inputs.begin - x_start, inputs.end - x_start},
         .outputs = {outputs.begin - y_start, outputs.end - y_start},
         .x = Further(rows.x, (inputs.begin - rows.inputs.begin) * conv.shape().inputs),
         .y = Further(rows.y, skipped),
         .residuals = {Further(rows.residuals[0], skipped), Further(rows.residuals[1], skipped)}});
  }
}

ConvBlocking::ConvBlocking(const Conv& conv, absl::Span<const ConvRows> signals,
                           const ConvFusion& fusion, int threads)
    // A prologue or an epilogue works on whole runs of rows. With dilation several tiles are
    // interleaved in such a run, so they must stay together.
    : unit(fusion.has_epilogue() || fusion.has_prologue() ? conv.tiling().interleaved() : 1),
      fused_width(conv.shape().outputs / (fusion.gate ? 2 : 1)) {
  const ConvTiling& tiling = conv.tiling();
  for (const ConvRows& rows : signals) AddPieces(conv, rows);
  const int64_t tile_bytes = tiling.planes * tiling.depth * sizeof(float);
  const bool cached = conv.bytes() <= kCachedWeightBytes;
  const int64_t fitting = (cached ? kSmallPlaneBytes : kLargePlaneBytes) / tile_bytes;
  const int64_t most = std::clamp(fitting / kTileRows * kTileRows,
                                  cached ? kFewestTiles : kTilesForMemory, kMostTiles);
  const bool parallel = SaturatingProduct({tiles, TileWork(conv)}) > 2 * kWorkPerThread;
  // With few tiles, threads share each block by its outputs, so that each weight is read once.
  shared = parallel && !cached && tiles < threads * kTilesForMemory &&
           conv.packed().strips >= threads * kChunkStrips / 2 && threads > 1;
  blocks = CeilDiv(units, std::max<int64_t>(most / unit, 1));
  if (parallel && !shared) blocks = std::min(RoundUp(blocks, threads), units);
  block_units = CeilDiv(units, blocks);
  // Whole register tiles are the fastest for one thread, but several gain more from equal blocks.
  if (unit == 1 && cached && (!parallel || threads == 1))
    block_units = std::min(most, RoundUp(block_units, kTileRows));
  blocks = CeilDiv(units, block_units);
  capacity = std::min(block_units * unit, most);

  // Odd numbers of cache lines spread the strips, and the planes, over the cache's sets.
  pitch = (capacity | 1) * kStrip;
  input_plane = tiling.depth / kStrip * pitch | kStrip;
  // If they fit, the sums overwrite planes that have been used, because those are still in the
  // cache.
  in_place = !shared && tiling.parts == 1 && tiling.planes > 1 &&
             conv.packed().strips * kStrip <= tiling.depth;
  chunk = in_place ? conv.packed().strips : std::min(conv.packed().strips, kChunkStrips);
  output_plane = in_place ? input_plane : chunk * pitch | kStrip;
  pair_scratch = tiling.pairs > 0 ? input_plane + kChunkStrips * pitch : 0;
  sums = pair_scratch + (in_place ? 2 : tiling.planes) * output_plane;

  int64_t inputs = 0;
  int64_t outputs = 0;
  for (const ConvPiece& piece : pieces) {
    inputs += piece.rows.inputs.size();
    outputs += piece.rows.outputs.size();
  }
  const int64_t positions = block_units * unit * tiling.tile_positions;
  if (fusion.has_prologue()) {
    const int64_t windows = positions * tiling.inner.stride +
                            std::min(block_units, std::ssize(pieces)) * tiling.inner.reach();
    activated = SaturatingProduct({std::min(windows, inputs), conv.shape().inputs});
  }
  if (fusion.gate)
    ungated = SaturatingProduct(
        {std::min(positions * tiling.rows_per_position, outputs), conv.shape().outputs});
}

}  // namespace lanewise
