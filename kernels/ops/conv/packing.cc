// Transforms a convolution's weights for its scheme, and packs them. This runs once, at load.
#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/conv/conv.h"

namespace lanewise {
namespace {

// [matrix][tap]: the factor with which each tap's weights go into each transformed matrix. The
// matrices are in the order of the planes in body/schemes.h.
using TapFactors = std::vector<std::vector<double>>;

// Winograd's transform of the weights. The plane for a point holds the filter's polynomial at that
// point, divided by the product of the point's distances to the other finite points. The plane for
// 0 is negated, because the input transform gives that plane with the opposite sign.
TapFactors WinogradFactors(int64_t rows, int64_t taps) {
  constexpr double kPoints[] = {0, 1, -1, 2, -2, 0.5, -0.5};
  const absl::Span<const double> points(kPoints, rows - 1);
  TapFactors planes;
  for (const double point : points) {
    double factor = point == 0 ? -1 : 1;
    for (const double other : points) factor /= other == point ? 1 : point - other;
    std::vector<double>& plane = planes.emplace_back();
    for (; std::ssize(plane) < taps; factor *= point) plane.push_back(factor);
  }
  planes.emplace_back(taps).back() = 1;
  return planes;
}

// cos(2 pi turn / 32). It comes from a table, because libraries round it differently.
double CosineOfTurn(int64_t turn) {
  turn = std::min(turn % 32, 32 - turn % 32);
  return turn <= 8 ? kQuarterCosines[turn] : -kQuarterCosines[16 - turn];
}

// The FFT's transform of the weights. A complex product takes three real ones: if a bin of the
// weights is c + dj and that of x is a + bj, the product has the real part (a + b)c - b(c + d) and
// the imaginary part (a + b)c + a(d - c).
TapFactors FftFactors(int64_t size, int64_t taps) {
  TapFactors planes(3 * size / 2 + 1, std::vector<double>(taps));
  const double scale = 1 / static_cast<double>(size);
  for (int64_t tap = 0; tap < taps; ++tap) {
    planes[0][tap] = scale;
    planes[1][tap] = tap % 2 == 0 ? scale : -scale;
    for (int64_t bin = 1; bin < size / 2; ++bin) {
      const int64_t turn = bin * tap * 32 / size;
      const double c = 2 * scale * CosineOfTurn(turn);
      const double d = 2 * scale * CosineOfTurn(turn + 8);
      planes[3 * bin + 1][tap] = c;
      planes[3 * bin + 2][tap] = -(c + d);
      planes[3 * bin + 3][tap] = d - c;
    }
  }
  planes[2].front() = 1;
  planes[3].back() = 1;
  return planes;
}

// The direct scheme needs no transform. Its taps lie side by side in one long row, which is treated
// as a single tap with a factor of 1.
TapFactors FactorsOf(const ConvTiling& tiling) {
  if (tiling.scheme == ConvScheme::kDirect) return {{1}};
  if (tiling.pairs == 0) return WinogradFactors(tiling.planes, tiling.inner.taps);
  return FftFactors(tiling.planes - 2, tiling.inner.taps);
}

// The tap of the inner convolution (tiling.h) that stands for the layer's `tap`, when it computes
// row `row` of a position. -1 if that tap adds nothing to the row.
int64_t InnerTap(const Axis& axis, const ConvTiling& tiling, int64_t tap, int64_t row) {
  if (!axis.transposed) return tap + row;
  if (axis.stride == 1) return axis.taps - 1 - tap;
  const int64_t offset = tap * axis.dilation;
  return offset % axis.stride == row ? tiling.inner.taps - 1 - offset / axis.stride : -1;
}

// Writes the inner convolution's weights for one of its outputs, 16 floats apart.
void GatherColumn(const float* weight, const ConvShape& shape, const ConvTiling& tiling,
                  int64_t column, float* to) {
  const Axis& axis = shape.axis;
  const int64_t channels = shape.inputs / shape.groups;
  const int64_t group_outputs = shape.outputs / shape.groups;
  const int64_t output = column % shape.outputs;
  const int64_t channel_stride = axis.transposed ? group_outputs * axis.taps : axis.taps;
  weight += axis.transposed ? output / group_outputs * channels * channel_stride +
                                  output % group_outputs * axis.taps
                            : output * channels * axis.taps;
  const int64_t tap_depth = tiling.scheme == ConvScheme::kDirect ? channels : tiling.depth;
  for (int64_t tap = 0; tap < axis.taps; ++tap) {
    const int64_t inner = InnerTap(axis, tiling, tap, column / shape.outputs);
    for (int64_t channel = 0; inner >= 0 && channel < channels; ++channel)
      to[(inner * tap_depth + channel) * kStrip] = weight[channel * channel_stride + tap];
  }
}

}  // namespace

absl::StatusOr<PackedConv> PackedConv::From(const TensorView& weight,
                                            const std::vector<float>& bias, const ConvShape& shape,
                                            const ConvTiling& tiling, const ConvKernels& kernels) {
  constexpr int64_t kMostPackedBytes = int64_t{1} << 32;
  const int64_t plane_floats = SaturatingProduct({tiling.depth, kStrip});
  PackedConv packed = {.strips = CeilDiv(tiling.columns, kStrip)};
  const int64_t strips = tiling.parts * packed.strips;
  if (SaturatingProduct({strips, tiling.matrices(), plane_floats, sizeof(float)}) >
      kMostPackedBytes) {
    return Invalid("weight: with this stride and dilation it would take more than the limit of ",
                   kMostPackedBytes, " bytes");
  }
  // An extra cache line after each strip puts a register tile's strips in different cache sets.
  packed.strip_floats = tiling.matrices() * plane_floats + kStrip;
  LANEWISE_ASSIGN_OR_RETURN(packed.weights,
                            AlignedBuffer::Allocate(strips * packed.strip_floats * sizeof(float)));
  LANEWISE_ASSIGN_OR_RETURN(packed.bias, AlignedBuffer::Allocate(strips * kStrip * sizeof(float)));
  std::vector<float> widened(weight.dtype == DType::kF32 ? 0 : weight.elements());
  if (!widened.empty())
    WidenToF32(weight.dtype, weight.bytes.data(), weight.elements(), widened.data());
  const float* values =
      widened.empty() ? reinterpret_cast<const float*>(weight.bytes.data()) : widened.data();

  const TapFactors factors = FactorsOf(tiling);
  const int64_t taps = std::ssize(factors[0]);
  std::vector<float> gathered(taps * plane_floats);
  for (int64_t strip = 0; strip < strips; ++strip) {
    std::fill(gathered.begin(), gathered.end(), 0.0F);
    const int64_t within = strip % packed.strips * kStrip;
    for (int64_t lane = 0; lane < std::min(kStrip, tiling.columns - within); ++lane) {
      const int64_t column = strip / packed.strips * tiling.columns + within + lane;
      GatherColumn(values, shape, tiling, column, &gathered[lane]);
      // Adding zero turns a bias of -0 into +0, so that no result is ever -0.
      packed.bias.as<float>()[strip * kStrip + lane] = bias[column % shape.outputs] + 0.0F;
    }
    float* to = packed.weights.as<float>() + strip * packed.strip_floats;
    for (const std::vector<double>& plane : factors) {
      kernels.mix_taps(gathered.data(), plane.data(), taps, plane_floats, to);
      to += plane_floats;
    }
  }
  return packed;
}

}  // namespace lanewise
