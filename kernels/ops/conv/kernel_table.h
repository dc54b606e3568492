// The kernels on either side of a convolution's matrix products.
//
// A tile of input rows is transformed into planes, each plane is multiplied by weights of its own,
// and the products are transformed back into a tile of output rows. Planes are held as PlanesArgs
// in kernels/ops/gemm describes, with one row for each tile. Read tiling.h next.
#pragma once

#include <cstdint>

#include "kernels/ops/gemm/kernel_table.h"

namespace lanewise {

enum class ConvScheme : uint8_t {
  kDirect,    // One plane, which holds the rows under all the taps side by side.
  kWinograd,  // 8 rows, evaluated at 0, 1, -1, 2, -2, 1/2, -1/2 and infinity.
  // A real FFT of 16 or 32 rows, with three real products for each complex bin. One more row and
  // product at either end repair two of the outputs that wrap around.
  kFft16,
  kFft32,
  // Smaller schemes of each kind, for a codec's layers that have only a few rows in a frame.
  kWinograd5,  // 5 rows, at 0, 1, -1, 2 and infinity.
  kFft8,
  kWinograd4,  // At 0, 1, -1 and infinity. It is almost as accurate as the direct scheme.
};

struct ConvSchemeSize {
  int64_t rows;   // Rows of x in a tile. The scheme has the same number of planes.
  int64_t pairs;  // Complex bins, each of which has two planes and needs a third product.
};

// In the order of ConvScheme. body/table.cc checks these against the transforms.
inline constexpr ConvSchemeSize kConvSchemeSizes[] = {{1, 0}, {8, 0},  {18, 7}, {34, 15},
                                                      {5, 0}, {10, 3}, {4, 0}};
inline constexpr int kConvSchemes = sizeof(kConvSchemeSizes) / sizeof(ConvSchemeSize);

// cos(2 pi i / 32), over a quarter turn.
inline constexpr double kQuarterCosines[] = {1.0,
                                             0.98078528040323044913,
                                             0.92387953251128675613,
                                             0.83146961230254523708,
                                             0.70710678118654752440,
                                             0.55557023301960222474,
                                             0.38268343236508977173,
                                             0.19509032201612826785,
                                             0.0};

// A run of consecutive tiles. With dilation d, each group of d tiles is interleaved: output i of
// tile t is at t / d * d * size + t % d + i * d.
struct TileRun {
  int64_t first;
  int64_t count;
  int64_t size;  // Outputs in a tile.
  int64_t dilation;
};

struct PlaneStrides {
  int64_t plane;
  int64_t strip;
};

struct ConvInputArgs {
  const float* x;  // Points to row `begin`, at the group's first channel.
  int64_t x_stride;
  int64_t begin;  // Rows outside `begin` to `end` are zeros.
  int64_t end;
  int64_t channels;
  int64_t padding;  // How far before an output its first tap lies.
  float slope;      // Of a leaky ReLU that is applied to x. Above 0, and at most 1.
  TileRun tiles;
  // Only the direct scheme reads the next three. Each of its tiles is a single output.
  int64_t taps;
  int64_t stride;
  int64_t tap_dilation;
  float* planes;
  PlaneStrides strides;
};

// y = ((sum + bias) + residuals[0] + residuals[1]) / divisor * factor, rounded after each
// operation.
//
// Column c of output t goes to y[t * y_stride + offset + c], unless that is outside 0 to `floats`.
struct ConvOutputArgs {
  const float* planes;
  PlaneStrides strides;
  TileRun tiles;
  int64_t columns;
  const float* bias;  // Padded to whole strips.
  float* y;
  int64_t y_stride;
  int64_t offset;
  int64_t floats;
  // Laid out as y is, or null if absent. The second is set only if the first is.
  const float* residuals[2];
  float divisor;
  float factor;
};

struct ConvKernels {
  // These two are indexed by ConvScheme.
  void (*transform_input[kConvSchemes])(const ConvInputArgs& args);
  void (*transform_output[kConvSchemes])(const ConvOutputArgs& args);
  // For packing: out[i] is the sum over taps of factors[tap] * weights[tap][i], taken in f64.
  void (*mix_taps)(const float* weights, const double* factors, int64_t taps, int64_t count,
                   float* out);
};

const ConvKernels& ConvKernelsFor(Isa isa);

}  // namespace lanewise
