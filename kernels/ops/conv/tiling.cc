#include "kernels/ops/conv/tiling.h"

#include <algorithm>
#include <numeric>

#include "kernels/base/sizes.h"

namespace lanewise {
namespace {

bool Suits(ConvScheme scheme, const Axis& inner) {
  // A tile must give at least two outputs. An FFT's tile must give one more, since one of its
  // outputs is a repaired one.
  const ConvSchemeSize& size = kConvSchemeSizes[static_cast<int>(scheme)];
  return scheme == ConvScheme::kDirect || (inner.stride == 1 && inner.taps > 1 &&
                                           inner.taps + (size.pairs > 0 ? 2 : 1) <= size.rows);
}

// Larger tiles need fewer multiplies, but their weights are larger too, and a short signal then
// waits for memory. These bounds were measured on Piper's voices. Changing them changes results'
// last bits, and the rows that a stream holds back.
ConvScheme ChooseScheme(const Axis& inner, int64_t channels, int64_t columns) {
  constexpr int64_t kLeastChannels = 8;  // With fewer, a plane's strips are mostly padding.
  constexpr int64_t kLeastForLongFft = 64;
  constexpr int64_t kMostForFft = 128 * 256;
  constexpr int64_t kMostForThreeTaps = 256 * 512;
  if (channels < kLeastChannels || !Suits(ConvScheme::kFft32, inner)) return ConvScheme::kDirect;
  // Wide layers with three taps belong to a text encoder. They see few rows, and the rest of a
  // voice magnifies their errors: Winograd there cost the audio up to 14 dB, and 4 dB even with
  // tiles of four rows.
  if (inner.taps == 3 && channels * columns > kMostForThreeTaps) return ConvScheme::kDirect;
  const bool wide = channels * columns > kMostForFft;
  if (inner.taps <= (wide ? 5 : 4)) return ConvScheme::kWinograd;
  return inner.taps <= (wide || channels < kLeastForLongFft ? 8 : 6) ? ConvScheme::kFft16
                                                                     : ConvScheme::kFft32;
}

// Chooses the cheapest scheme for a layer whose tiles cannot cross frames. A frame may be so short
// that it leaves a large tile mostly empty, so the cost of each scheme is estimated.
ConvScheme ChooseForFrames(const Axis& inner, int64_t channels, int64_t columns,
                           int64_t positions) {
  // Reading a weight counts as multiplying it by this many tiles. It takes as long as about ten,
  // but a call usually has several frames.
  constexpr double kTilesForReading = 2;
  constexpr double kTransformWork = 12;  // For each value of a plane, in multiply-adds.
  const auto cost = [&](int64_t tiles, int64_t planes, int64_t matrices, int64_t depth) {
    const auto count = static_cast<double>(tiles);
    return (count + kTilesForReading) * static_cast<double>(matrices * depth) *
               static_cast<double>(columns) +
           count * kTransformWork * static_cast<double>(planes * (depth + columns));
  };
  ConvScheme best = ConvScheme::kDirect;
  double least = cost(positions, 1, 1, RoundUp(inner.taps * channels, kStrip));
  for (int index = 1; index < kConvSchemes; ++index) {
    const auto scheme = static_cast<ConvScheme>(index);
    if (!Suits(scheme, inner)) continue;
    const ConvSchemeSize& size = kConvSchemeSizes[index];
    const int64_t period = (size.rows - inner.taps + 1) * inner.dilation;
    const int64_t tiles =
        positions / period * inner.dilation + std::min(positions % period, inner.dilation);
    const double own = cost(tiles, size.rows, size.rows + size.pairs, RoundUp(channels, kStrip));
    if (own < least) best = scheme, least = own;
  }
  return best;
}

}  // namespace

ConvTiling::ConvTiling(const ConvShape& shape, std::optional<ConvScheme> wanted,
                       int64_t frame_rows) {
  const Axis& axis = shape.axis;
  inner = {.taps = axis.taps, .stride = axis.stride, .dilation = axis.dilation};
  const int64_t lanes_free =
      shape.outputs > kStrip ? 0 : std::gcd(kStrip / shape.outputs, frame_rows);
  if (axis.transposed && axis.stride > 1) {
    inner = {.taps = axis.reach() / axis.stride + 1};
    rows_per_position = axis.stride;
  } else if (!axis.transposed && !wanted && shape.groups == 1 && lanes_free >= 4 &&
             axis.stride == 1 && axis.dilation == 1 && axis.taps > 1) {
    inner = {.taps = axis.taps + lanes_free - 1, .stride = lanes_free};
    rows_per_position = lanes_free;
  }
  parts = shape.groups == 1 ? 1 : shape.groups * rows_per_position;
  columns = shape.outputs * rows_per_position / parts;
  const int64_t channels = shape.inputs / shape.groups;
  scheme = wanted && Suits(*wanted, inner) ? *wanted
           : frame_rows > 0                ? ChooseForFrames(inner, channels, columns, frame_rows)
                                           : ChooseScheme(inner, channels, columns);
  const ConvSchemeSize& size = kConvSchemeSizes[static_cast<int>(scheme)];
  const bool direct = scheme == ConvScheme::kDirect;
  tile_positions = direct ? 1 : size.rows - inner.taps + 1;
  if (frame_rows % period() != 0) frame_positions = frame_rows;
  planes = size.rows;
  pairs = size.pairs;
  depth = RoundUp(direct ? inner.taps * channels : channels, kStrip);
}

Axis ConvTiling::Padded(const Axis& axis) const {
  Axis padded = inner;
  padded.pad_start = axis.transposed ? inner.reach() : axis.pad_start;
  return padded;
}

int64_t ConvTiling::SettledOutputs(const Axis& axis, int64_t inputs) const {
  const int64_t positions = Padded(axis).SettledOutputs(inputs) / settling() * settling();
  return std::clamp<int64_t>(positions * rows_per_position - Removed(axis), 0,
                             axis.Outputs(inputs));
}

int64_t ConvTiling::StartOfTile(const Axis& axis, int64_t output) const {
  return std::max<int64_t>(output - (output + Removed(axis)) % (settling() * rows_per_position), 0);
}

int64_t ConvTiling::FirstInput(const Axis& axis, int64_t output) const {
  const int64_t position = (output + Removed(axis)) / rows_per_position / settling() * settling();
  return position * inner.stride - Padded(axis).pad_start;
}

Range ConvTiling::TilesOf(const Axis& axis, const Range& outputs) const {
  const int64_t first = (outputs.begin + Removed(axis)) / rows_per_position;
  const int64_t last = (outputs.end - 1 + Removed(axis)) / rows_per_position;
  return {first / period() * interleaved(),
          last / period() * interleaved() + std::min(last % period() + 1, interleaved())};
}

}  // namespace lanewise
