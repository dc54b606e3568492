// The packed matrix product that dense, matmul and convolution share, and the layouts it reads.
//
// Weights are packed in strips of 16 outputs, which lie across the lanes. With k padded to a
// multiple of 16, a strip is f32 or f16 [k][16], bf16 [k / 2][16][2], or int8 [k / 4][16][4].
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"
#include "kernels/ops/shared/byte_dot_args.h"
#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

inline constexpr int64_t kStrip = kByteTile;
inline constexpr int kMostTileRows = 8;
inline constexpr int kMostTileStrips = 8;

// How a tile prefetches weights. For every four values of k, and for each of its strips, it
// requests `lines` cache lines that lie `apart`. All sizes are in bytes.
struct WeightRequests {
  int lines;  // 1, 2 or 4.
  int64_t apart;
  int64_t ahead;    // From the strip's first k to the first line that is requested.
  int64_t advance;  // How far the requests move on each time.
};

struct TileArgs {
  DType dtype;          // Of the weights: f32, f16 or bf16.
  const char* weights;  // The first strip, from the first k.
  int64_t strip_bytes;  // Between strips.
  int strips;           // At most strips_for[rows].
  const float* x;       // [depth / 16][rows][16]
  int rows;             // At most tile_rows.
  int64_t depth;        // A multiple of 16.
  const float* bias;    // What the sums start from; if null, they continue from `sums`.
  float* sums;          // [rows][strips * 16]
  WeightRequests requests;
  // The tile's parts of y and of the residual, either of which may be null, are prefetched too.
  ValuesOut y;
  ValuesIn residual;
  bool writes_y;  // They are f32, and y takes the sums plus the residual, instead of `sums`.
};

// Many products of the same shape, one for each plane, with x and the sums both held in strips. It
// is what a convolution needs between its two transforms. Strides are in floats.
//
// The real planes come first, and their sums start from zero. Then each pair of planes, a and b, is
// a complex one with three matrices of weights: its sums are (a + b) W0 + b W1, and (a + b) W0 + a
// W2.
struct PlanesArgs {
  static constexpr int kTileStrips = 4;  // Any more, or fewer, are no faster.

  const float* weights;  // f32 strips, in which each matrix follows the one before it.
  int64_t strip_floats;
  int64_t strips;
  int64_t real_planes;
  int64_t pairs;
  int64_t depth;  // A multiple of 16.
  int64_t rows;
  const float* x;  // [planes][depth / 16][rows][16]
  int64_t x_plane;
  // [planes][strips][rows][16]. Each plane may lie where x had the one that is two before it.
  float* sums;
  int64_t sums_plane;
  int64_t pitch;   // Between the strips of a plane, in both x and the sums.
  float* scratch;  // If there are pairs: room for a plane of x, and for kTileStrips strips of sums.

  // Memory that the caller will want next. It is requested a little with each register tile, so
  // that it arrives during the multiplies.
  struct Wanted {
    const float* from = nullptr;
    int64_t floats = 0;
  };
  Wanted wanted[2] = {};
};

// One row of activations as int8.
struct RowScale {
  // The value that a digit of 1 stands for. It is NaN if the row holds a NaN or an infinity.
  float quantum;
  int32_t sum;
};

// An activation that is so much larger than the rest of its row that it is kept as f32.
struct Outlier {
  float value;
  int32_t column;
};
// It is static because kernel bodies call it, and may export nothing.
static constexpr int64_t MostOutliers(int64_t width) { return (width + 31) / 32 + 1; }

// The product of one row's outliers with some int8 strips.
struct OutlierArgs {
  const Outlier* outliers;
  int64_t count;
  const char* weights;
  int64_t strip_bytes;
  int64_t strips;
  const float* quanta;  // [strips * 16]
  float* sums;          // The same. Each outlier in turn adds (weight * quantum) * value.
};

struct GemmKernels {
  int tile_rows;
  int strips_for[kMostTileRows + 1];  // By rows: the most strips that the registers hold.
  int weight_offset;                  // Added to every int8 weight.

  // Rows of x, `columns` long, into the layout of TileArgs::x.
  void (*pack_rows)(const ValuesIn& x, int rows, int64_t columns, float* tile);
  // The definition of a float result: one chain of fused multiply-adds in k order, from the bias.
  void (*multiply)(const TileArgs& args);
  void (*multiply_planes)(const PlanesArgs& args);
  // `depth` rows by `columns` of a row-major matrix, into f32 strips.
  void (*pack_strips)(const float* b, int64_t stride, int64_t depth, int64_t columns, float* strips,
                      int64_t strip_floats);

  // Moves a row's outliers to a list, and leaves zeros in their places. Gives how many there are.
  // docs/dense.md defines them. `width` is a multiple of 16.
  int64_t (*take_outliers)(float* x, int64_t width, Outlier* outliers);
  void (*add_outliers)(const OutlierArgs& args);
  // digits = round(x / quantum), where quantum = max |x| / 127. `width` is a multiple of 16.
  RowScale (*quantize_row)(const float* x, int64_t width, int8_t* digits);
  void (*interleave)(const int8_t* digits, int64_t stride, int rows, int64_t width, int8_t* panel);
  void (*byte_dots)(const ByteDotArgs& args);
  // sums = (dot * quanta) * row.quantum + bias, over a multiple of 16 columns.
  void (*dequantize)(const int32_t* dots, RowScale row, const float* quanta, const float* bias,
                     int64_t columns, float* sums);
};

const GemmKernels& GemmKernelsFor(Isa isa);

}  // namespace lanewise
