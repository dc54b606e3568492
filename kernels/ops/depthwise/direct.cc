// Convolves a channels-first tensor without padding it, for the filters that the row kernel and the
// 3 x 3 kernel take. A tile is several whole channels, or a slice of one (steps in 1-D, whole rows
// in 2-D), so it is one stretch of x and one of y.
//
// These kernels read a little beyond their stretch of x. So a tile at either end of the tensor is
// first copied to scratch, and so is every tile of an x that is not f32.
#include <algorithm>
#include <optional>

#include "kernels/base/status_macros.h"
#include "kernels/ops/depthwise/convolution.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {
namespace {

// The inputs that these 1-D outputs read, counted from the start of x.
Range WindowInX(const Convolution& call, const Range& columns) {
  const Range window = call.filter.width.Window(columns);
  return {window.begin - call.position.consumed, window.end - call.position.consumed};
}

// Gives RowArgs::edge for outputs that read `window` of a row of `width` inputs.
int64_t EdgeOf(const Convolution& call, const Range& window, int64_t width) {
  return RoundUp(std::max({-window.begin, window.end - width, int64_t{1}}), call.kernels.lanes);
}

struct DirectTiling {
  explicit DirectTiling(const Convolution& call) {
    const Filter& filter = call.filter;
    const bool is_1d = filter.dims == 1;
    const Axis& axis = is_1d ? filter.width : filter.height;
    length = is_1d ? call.out_columns.size() / axis.stride : call.out_height;
    x_unit = is_1d ? 1 : call.width;
    y_unit = is_1d ? axis.stride : call.out_columns.size();
    const int64_t edge = is_1d ? EdgeOf(call, WindowInX(call, call.out_columns), call.width) : 0;
    margin = edge + kOverreadFloats;

    // A slice is long beside the filter's reach, since neighbouring slices both read that much.
    const int64_t inputs_each = is_1d ? 1 : axis.stride;
    granule = is_1d ? kLineChannels : kUsualSide;
    const int64_t shortest =
        std::max(kTileFloats / std::max(inputs_each * x_unit, y_unit), 4 * (axis.reach() + edge));
    slices = std::max<int64_t>(length / RoundUp(shortest, granule), 1);
    tile_channels = slices > 1
                        ? 1
                        : std::clamp<int64_t>(kTileFloats / std::max(call.x.stride, call.y.stride),
                                              1, filter.channels);
    channel_tiles = CeilDiv(filter.channels, tile_channels);

    const int64_t longest =
        std::min(length, CeilDiv(CeilDiv(length, granule), slices) * granule + granule);
    x_floats = (tile_channels - 1) * call.x.stride +
               (longest * inputs_each + axis.reach() + 1) * x_unit + 2 * margin;
    y_floats = call.y.dtype == DType::kF32 ? 0 : tile_channels * longest * y_unit;
    taps = is_1d ? axis.taps : 0;
    before_stride = call.position.history != nullptr ? edge : 0;
    before_floats = is_1d ? tile_channels * before_stride + 2 * margin + axis.reach() : 0;
  }

  // The granules are shared evenly, and the last slice takes what is left.
  int64_t SliceStart(int64_t slice) const {
    const int64_t granules = length / granule;
    if (slice == slices) return length;
    return (slice * (granules / slices) + std::min(slice, granules % slices)) * granule;
  }

  int64_t length;   // The sliced axis has the outputs of each phase in 1-D, and rows in 2-D.
  int64_t granule;  // Slices start at multiples of this, which the kernels do best on.
  int64_t x_unit;   // Elements in one position along that axis.
  int64_t y_unit;
  int64_t margin;  // The floats that a kernel may read on each side of a tile's stretch of x.
  int64_t slices;
  int64_t tile_channels;
  int64_t channel_tiles;
  int64_t before_stride;  // This is as in RowArgs.
  // The sizes of DirectBuffers.
  int64_t x_floats;
  int64_t y_floats;
  int64_t before_floats;
  int64_t taps;
};

struct DirectBuffers {
  DirectBuffers(const DirectTiling& tiling, Carver& memory)
      : x(memory.Take<float>(tiling.x_floats)),
        y(memory.Take<float>(tiling.y_floats)),
        before(memory.Take<float>(tiling.before_floats)),
        taps(memory.Take<RowTap>(tiling.taps)) {}

  float* x;
  float* y;
  float* before;
  RowTap* taps;
};

// One slice of the sliced axis, with what all the channels share in it.
class DirectSlice {
 public:
  DirectSlice(const Convolution& call, const DirectTiling& tiling, const DirectBuffers& buffers,
              int64_t index)
      : call_(call),
        filter_(call.filter),
        tiling_(tiling),
        buffers_(buffers),
        outputs_{tiling.SliceStart(index), tiling.SliceStart(index + 1)} {
    if (filter_.dims == 2) {
      window_ = filter_.height.Window(outputs_);
      inputs_ = window_.Within(0, call.height);
      return;
    }
    const int64_t first_column = call.out_columns.begin + outputs_.begin * tiling.y_unit;
    window_ = WindowInX(call, {first_column, first_column + outputs_.size() * tiling.y_unit});
    inputs_ = window_.Within(0, call.width);
    ListTaps(first_column);
  }

  void Run(int64_t item, const Range& channels, const float* weights) const {
    const int64_t first_channel = item * filter_.channels + channels.begin;
    const float* const x =
        Inputs(first_channel * call_.x.stride + inputs_.begin * tiling_.x_unit,
               (channels.size() - 1) * call_.x.stride + inputs_.size() * tiling_.x_unit);
    const ValuesOut y =
        Skip(call_.y, first_channel * call_.y.stride + outputs_.begin * tiling_.y_unit);
    float* const sums = y.dtype == DType::kF32 ? static_cast<float*>(y.data) : buffers_.y;
    if (filter_.dims == 1) {
      call_.kernels.convolve_rows(
          {.x = x,
           .x_stride = call_.x.stride,
           .width = inputs_.size(),
           .before = InputsBeforeX(item, channels),
           .before_stride = tiling_.before_stride,
           .phases = static_cast<int>(filter_.width.stride),
           .taps = {buffers_.taps, buffers_.taps + first_phase_taps_, buffers_.taps + tiling_.taps},
           .weights = weights + channels.begin,
           .bias = &filter_.bias[channels.begin],
           .channels = channels.size(),
           .length = outputs_.size(),
           .edge = EdgeOf(call_, window_, call_.width),
           .out = sums});
    } else {
      call_.kernels.convolve_three_by_three({.x = x,
                                             .x_stride = call_.x.stride,
                                             .height = inputs_.size(),
                                             .width = call_.width,
                                             .pad_top = inputs_.begin - window_.begin,
                                             .pad_left = filter_.width.pad_start,
                                             .stride = filter_.width.stride,
                                             .weights = weights + channels.begin,
                                             .weights_stride = filter_.weights_stride,
                                             .bias = &filter_.bias[channels.begin],
                                             .channels = channels.size(),
                                             .rows = outputs_.size(),
                                             .columns = tiling_.y_unit,
                                             .out = sums});
    }
    call_.FinishStretch(sums, channels.size() * outputs_.size() * tiling_.y_unit, y);
  }

 private:
  void ListTaps(int64_t first_column) {
    RowTap* tap = buffers_.taps;
    for (int64_t phase = 0; phase < filter_.width.stride; ++phase) {
      const auto [runs, input] = filter_.ReadsOf(first_column + phase);
      for (const TapRun& run : runs) {
        for (int k = 0; k < filter_.run_length; ++k) {
          const int64_t column = input - call_.position.consumed - inputs_.begin + run.column +
                                 k * filter_.width.dilation;
          *tap++ = {column, static_cast<float>(column), (run.weight + k) * filter_.weights_stride};
        }
      }
      if (phase == 0) first_phase_taps_ = tap - buffers_.taps;
    }
  }

  // Gives `count` elements of x from `first` as f32, with the margin readable on both sides.
  const float* Inputs(int64_t first, int64_t count) const {
    const ValuesIn from = Skip(call_.x, first);
    const int64_t margin = tiling_.margin;
    if (from.dtype == DType::kF32 && first >= margin && first + count + margin <= call_.in_floats())
      return static_cast<const float*>(from.data);
    float* const copy = buffers_.x + margin;
    std::fill_n(buffers_.x, margin, 0.0F);
    call_.values.copy(from, 1, count, {DType::kF32, copy, 0});
    std::fill_n(copy + count, margin, 0.0F);
    return copy;
  }

  // Gives RowArgs::before. The buffer holds zeros wherever no history is written.
  const float* InputsBeforeX(int64_t item, const Range& channels) const {
    float* const before = buffers_.before + tiling_.margin;
    const int64_t history = filter_.width.History();
    const Range steps = window_.Within(-history, 0);
    if (call_.position.history == nullptr || steps.size() == 0) return before;
    const float* const from =
        call_.position.history + ((item + 1) * history + steps.begin) * call_.channels;
    call_.values.transpose({DType::kF32, from + channels.begin, call_.channels}, steps.size(),
                           channels.size(),
                           {DType::kF32, before + steps.begin, tiling_.before_stride});
    return before;
  }

  const Convolution& call_;
  const Filter& filter_;
  const DirectTiling& tiling_;
  const DirectBuffers& buffers_;
  // These three are along the sliced axis.
  Range outputs_;
  Range window_;  // What the outputs read, counted from the start of x.
  Range inputs_;  // The part of the window that is in x.
  int64_t first_phase_taps_ = 0;
};

}  // namespace

bool CanConvolveDirectly(const Convolution& call) {
  const Filter& filter = call.filter;
  const Axis& width = filter.width;
  if (call.channels != filter.channels) return false;
  if (filter.dims == 2) return filter.IsPlainThreeByThree();
  if (width.stride > (width.transposed ? 2 : 1) || call.out_columns.size() % width.stride != 0)
    return false;
  const int64_t edge = EdgeOf(call, WindowInX(call, call.out_columns), call.width);
  return 2 * edge <= call.out_columns.size() / width.stride;
}

void AddDirectCost(const Convolution& call, Cost& cost) {
  cost.scratch_bytes = CarvedBytes<DirectBuffers>(DirectTiling(call));
}

absl::Status ConvolveDirectly(const Convolution& call, const float* weights, ThreadPool& pool) {
  const DirectTiling tiling(call);
  const int64_t tiles = call.batch * tiling.channel_tiles * tiling.slices;
  return call.ForTiles(tiles, 0, pool, [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                              Scratch::Borrow(CarvedBytes<DirectBuffers>(tiling)));
    Carver memory(scratch.data());
    const DirectBuffers buffers(tiling, memory);
    std::fill_n(buffers.before, tiling.before_floats, 0.0F);
    std::optional<DirectSlice> slice;
    for (int64_t index = begin; index < end; ++index) {
      if (!slice || tiling.slices > 1) slice.emplace(call, tiling, buffers, index % tiling.slices);
      const int64_t channel_tile = index / tiling.slices;
      const int64_t first = channel_tile % tiling.channel_tiles * tiling.tile_channels;
      slice->Run(channel_tile / tiling.channel_tiles,
                 {first, std::min(first + tiling.tile_channels, call.filter.channels)}, weights);
    }
    return absl::OkStatus();
  });
}

}  // namespace lanewise
