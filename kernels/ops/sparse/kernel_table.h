// The kernels behind the sparse product, and the layouts that they read.
//
// A block is four adjacent weights of one row. Rows are cut into bands and columns into tiles.
// Within a band and a tile the rows are sorted by how many blocks they have, and taken 16 at a time
// as a group. A round holds one block for each row of a group, so a kernel has independent sums,
// one loop for many rows and next to no padding.
#pragma once

#include <cstdint>

#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

inline constexpr int64_t kBlockColumns = 4;
// With this many, a block's number fits in a byte, and a tile of x fits in the L1 cache.
inline constexpr int64_t kTileBlocks = 256;
inline constexpr int64_t kMostBandRows = 256;
inline constexpr int kGroupRows = 16;
// A panel is a few rows of x, transposed so that each row has a lane.
inline constexpr int kMostPanelRows = 32;

struct BlockRound {
  int8_t weights[kGroupRows][kBlockColumns];  // A row with no blocks left has zeros.
  uint8_t blocks[kGroupRows];                 // Counted from the start of the tile.
};

// The first tile's groups cover every row of a band, rounded up to 16. Later ones omit empty
// groups.
struct BlockGroup {
  int32_t tile;
  uint16_t rounds[kGroupRows / 4];  // How many rounds each four rows need, the most first.
  uint8_t rows[kGroupRows];         // Counted from the start of the band.
};

struct BandArgs {
  const BlockGroup* groups;
  int64_t group_count;
  const BlockRound* rounds;  // Every group's rounds, in order.
  const uint8_t* x;          // A panel or a row, with x_offset subtracted.
  int64_t blocks;            // The blocks in a row of x.
  int vectors;               // The vectors that hold a panel's rows.
  int32_t* sums;
};

// Some rows of x, which is [N, K], or [K, N] if transposed.
struct PanelArgs {
  const uint8_t* x;    // The first of those rows.
  const uint8_t* end;  // The end of the whole tensor, all of which may be read.
  bool transposed;
  int64_t stride;
  int rows;
  int64_t columns;
  uint8_t* panel;  // [blocks, rounded up to 16][vectors][lanes][4]
};

// How sums become y. With s = x_scale * weight_scale, r = sum + row_sum * sum_factor and f32
// arithmetic, rounded after each operation:
//   int32: r
//   f32:   r * s + bias
//   uint8: round_half_to_even((r + bias / s) * (s / y_scale)) + y_zero_point, clamped
struct OutputRule {
  DType dtype;
  int32_t sum_factor;
  float x_scale;
  float y_scale;
  int32_t y_zero_point;
  bool relu;
};

// The constants of an OutputRule for the rows of a band.
struct RowTerms {
  int32_t correction[kMostBandRows];
  float addend[kMostBandRows];
  float factor[kMostBandRows];
};

struct WriteArgs {
  const OutputRule& rule;
  const RowTerms& terms;
  int64_t outputs;      // These are rows of the weight.
  int64_t rows;         // These are rows of x.
  const int32_t* sums;  // They may be read in whole vectors along both axes.
  int64_t sums_stride;
  bool sums_by_output;  // Whether they are [outputs][rows], not [rows][outputs].
  void* y;
  int64_t y_stride;
  bool y_by_output;
};

struct SparseKernels {
  int lanes;
  int panel_rows;
  int most_gathered_rows;  // Up to this many rows of x, gather_band is the faster.
  // This is subtracted from x. It is 128 on a set that multiplies only signed bytes, and else 0.
  int x_offset;
  // Whether two adjacent products are added in 16 bits. If so, the packer splits any block that
  // could overflow.
  bool narrow_pairs;
  // Whether the dense kernel gets a weight of -128 wrong, because two of its products may overflow
  // 16 bits.
  bool dense_lacks_lowest;
  // The density from which the dense kernel is the faster.
  float dense_from;

  // Writes round_half_to_even(x / scale) + zero_point, clamped. x must be finite.
  void (*quantize)(const ValuesIn& x, int64_t count, float scale, int32_t zero_point, uint8_t* out);
  void (*pack_panel)(const PanelArgs& args);
  // Multiplies a panel into sums[output][vectors * lanes], with rows of x across the lanes.
  void (*multiply_band)(const BandArgs& args);
  // Multiplies one row of x into sums[output], with outputs across the lanes. The row must be
  // padded to whole tiles.
  void (*gather_band)(const BandArgs& args);
  // `count` is a multiple of 16.
  void (*prepare_terms)(const OutputRule& rule, const int32_t* row_sums, const float* scales,
                        const float* bias, int64_t count, RowTerms& terms);
  void (*write)(const WriteArgs& args);
};

const SparseKernels& SparseKernelsFor(Isa isa);

}  // namespace lanewise
