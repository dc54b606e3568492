// How a convolution is cut into tiles. It follows from the layer's shape alone, and tiles are tied
// to positions in the whole signal, so neither the CPU nor the cutting of a call changes a bit.
//
// Every kind of layer is computed as an ordinary convolution, called the inner one here, each of
// whose outputs is `rows_per_step` rows of y side by side:
//  - A transposed layer gives `stride` rows for each row of x, from about taps / stride taps.
//  - A layer with very few channels of output gives enough rows at once to fill the lanes.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/ops/conv/kernel_table.h"
#include "kernels/ops/shared/geometry.h"

namespace lanewise {

struct ConvShape {
  Axis axis;
  int64_t groups = 1;
  int64_t inputs = 0;  // Channels of x, and of y, in all groups together.
  int64_t outputs = 0;
};

struct ConvTiling {
  // `wanted` replaces the scheme that would be chosen, if the layer can use it. `frame_rows` is as
  // in ConvOptions.
  ConvTiling(const ConvShape& shape, std::optional<ConvScheme> wanted, int64_t frame_rows = 0);

  // The rows of y that no row of x after the first `inputs` can change or remove.
  int64_t SettledOutputs(const Axis& axis, int64_t inputs) const;
  // The last row of y, up to `output`, before which there are only whole tiles.
  int64_t StartOfTile(const Axis& axis, int64_t output) const;
  // The first row of x that the tiles from that of row `output` onwards read.
  int64_t FirstInput(const Axis& axis, int64_t output) const;
  // The tiles that hold these rows of y. If there are frames, both count from the start of one.
  Range TilesOf(const Axis& axis, const Range& outputs) const;
  // The inner convolution with the layer's padding. A transposed layer's pads remove rows instead.
  Axis Padded(const Axis& axis) const;
  static int64_t Removed(const Axis& axis) { return axis.transposed ? axis.pad_start : 0; }

  // Tiles that lie interleaved, and the steps that they cover together.
  int64_t interleaved() const { return scheme == ConvScheme::kDirect ? 1 : inner.dilation; }
  int64_t period() const { return tile_steps * interleaved(); }
  // The steps that are settled together.
  int64_t settling() const { return frame_steps > 0 ? frame_steps : period(); }
  // A pair of planes has three.
  int64_t matrices() const { return planes + pairs; }

  Axis inner;
  int64_t rows_per_step = 1;
  ConvScheme scheme = ConvScheme::kDirect;
  int64_t tile_steps = 1;  // Outputs of the inner convolution in a tile.
  // If not 0, tiles start anew after this many steps, and take the rows of later frames as zeros.
  int64_t frame_steps = 0;
  int64_t planes = 1;
  int64_t pairs = 0;  // Of those planes, the ones that go together as complex values.
  int64_t depth = 0;  // Of a plane's product, padded to whole strips.
  // A grouped layer is a product for each group and row of a step. Any other is one for them all.
  int64_t parts = 1;
  int64_t columns = 0;  // Of a part.
};

}  // namespace lanewise
