// How a convolution is cut into tiles. The tiling follows from the layer's shape alone, and tiles
// start at fixed rows of the whole signal. So a result's bits depend neither on the CPU nor on how
// the signal is cut into calls.
//
// Every kind of layer is computed as an ordinary convolution, called the inner one here. One output
// of the inner convolution is a "position", and holds `rows_per_position` rows of y side by side:
//  - A transposed layer gives `stride` rows for each row of x, from about taps / stride taps.
//  - A layer with very few output channels gives enough rows at once to fill a vector.
//  - Any other layer gives one row.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/ops/conv/kernel_table.h"
#include "kernels/ops/shared/geometry.h"

namespace lanewise {

struct ConvShape {
  Axis axis;
  int64_t groups = 1;
  int64_t inputs = 0;  // Channels of x, in all groups together. `outputs` is the same for y.
  int64_t outputs = 0;
};

struct ConvTiling {
  // `wanted` replaces the scheme that would be chosen, if the layer can use it. `frame_rows` is as
  // in ConvOptions.
  ConvTiling(const ConvShape& shape, std::optional<ConvScheme> wanted, int64_t frame_rows = 0);

  // How many rows of y are final once `inputs` rows of x have come: no later row of x can change or
  // remove them.
  int64_t SettledOutputs(const Axis& axis, int64_t inputs) const;
  // Rounds row `output` of y down to the nearest row before which there are only whole tiles.
  int64_t StartOfTile(const Axis& axis, int64_t output) const;
  // The first row of x that is needed to compute y from row `output` onwards.
  int64_t FirstInput(const Axis& axis, int64_t output) const;
  // The tiles that hold these rows of y. If the layer has frames, rows and tiles both count from
  // the start of a frame.
  Range TilesOf(const Axis& axis, const Range& outputs) const;
  // The inner convolution's axis, with the padding that stands for the layer's. A transposed
  // layer's pads are not padding: they remove rows of y, of which Removed gives those at the start.
  Axis Padded(const Axis& axis) const;
  static int64_t Removed(const Axis& axis) { return axis.transposed ? axis.pad_start : 0; }

  // With dilation, interleaved() tiles lie among each other, and together cover period() positions.
  int64_t interleaved() const { return scheme == ConvScheme::kDirect ? 1 : inner.dilation; }
  int64_t period() const { return tile_positions * interleaved(); }
  // How many positions become final together, as more of x comes.
  int64_t settling() const { return frame_positions > 0 ? frame_positions : period(); }
  // How many matrices of weights there are: one for each real plane, and three for each pair.
  int64_t matrices() const { return planes + pairs; }

  Axis inner;
  int64_t rows_per_position = 1;
  ConvScheme scheme = ConvScheme::kDirect;
  int64_t tile_positions = 1;  // Positions in a tile.
  // If this is not 0, tiles start afresh after this many positions, at each frame, and read the
  // rows of later frames as zeros.
  int64_t frame_positions = 0;
  int64_t planes = 1;
  int64_t pairs = 0;  // Pairs of planes that are the real and imaginary parts of an FFT's bin.
  int64_t depth = 0;  // The inner dimension of a plane's product, padded to whole strips.
  // How many separate products the layer is. A grouped layer has one for each group and each row of
  // a position. Any other layer has one.
  int64_t parts = 1;
  int64_t columns = 0;  // Output columns in each of those products.
};

}  // namespace lanewise
