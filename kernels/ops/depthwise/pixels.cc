// Convolves with the kernels that have channels across the lanes.
//
// A tile is a run of outputs (steps in 1-D, whole rows in 2-D) for some of the channels. f32
// tensors with their channels last are read and written in place. Any other passes through small
// f32 channels-last buffers.
#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/ops/depthwise/convolution.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {
namespace {

struct PixelTiling {
  explicit PixelTiling(const Convolution& call) {
    const Filter& filter = call.filter;
    const bool is_1d = filter.dims == 1;
    const bool in_place = filter.channels_last && filter.channels >= kLineChannels;
    direct_in = in_place && call.x.dtype == DType::kF32 && call.channels == filter.channels;
    direct_out = in_place && call.y.dtype == DType::kF32;
    three_by_three = filter.IsPlainThreeByThree() && call.out_columns.size() >= kUsualSide;

    // A slice is long beside the filter's reach, since neighbouring slices stage that much twice.
    // When x is read in place only the table is filled twice, so it matters more that every thread
    // has a slice.
    const Axis& axis = is_1d ? filter.width : filter.height;
    const int64_t length = is_1d ? call.out_columns.size() : call.out_height;
    const int64_t line = is_1d ? 1 : call.out_columns.size();
    const int64_t shrink = axis.transposed ? 1 : axis.stride;
    // Staging is faster on long runs of memory, so a filter with a short reach gets tiles with
    // many channels. Its slices can be short enough that such a tile still stays in the cache.
    const bool wide = is_1d && axis.reach() <= 16 && !(direct_in && direct_out);
    const int64_t widest = !filter.channels_last ? 1 : wide ? 32 : 4;
    const int64_t least_channels =
        std::clamp(filter.channels, kLineChannels, widest * kLineChannels);
    slice = std::max({kTileFloats / least_channels / line / shrink,
                      std::min(4 * axis.reach() / shrink, direct_in ? length / 8 : length),
                      int64_t{1}});
    slice = RoundUp(slice, is_1d ? kSweepOutputs * filter.period : three_by_three ? kUsualSide : 1);
    // The last slice takes the remainder, and so do the last channels.
    slices = std::max<int64_t>(length / slice, 1);
    const int64_t longest = length - (slices - 1) * slice;
    const int64_t most = slices > 1 ? std::max(longest, slice) : longest;
    out_pixels = most * line;
    channels = direct_in && direct_out ? filter.channels
                                       : std::max(kTileFloats / out_pixels, least_channels) /
                                             kLineChannels * kLineChannels;
    tiles_across = std::max<int64_t>(filter.channels / channels, 1);
    // An odd number of cache lines keeps neighbouring pixels in different sets of the cache.
    pitch = RoundUp(filter.channels - (tiles_across - 1) * channels, kLineChannels) | kLineChannels;

    // A transposed window can be one longer at another phase.
    const int64_t window = axis.Window({0, most}).size() + 1;
    table =
        three_by_three
            ? 0
            : SaturatingProduct({window, is_1d ? 1 : filter.width.Window(call.out_columns).size()});
    in_pixels = is_1d ? std::min(window, call.width + axis.History())
                      : std::min(window, call.height) * call.width;
  }

  bool direct_in;       // Whether x is read in place.
  bool direct_out;      // Whether y is written in place.
  bool three_by_three;  // Whether the 3 x 3 kernel is used.
  int64_t slice;        // The steps or rows in a tile.
  int64_t slices;
  int64_t channels;  // The channels in a tile.
  int64_t tiles_across;
  int64_t pitch;  // Floats between pixels in a buffer.
  // The most that one tile needs.
  int64_t out_pixels;
  int64_t in_pixels;
  int64_t table;
};

struct PixelBuffers {
  PixelBuffers(const PixelTiling& tiling, Carver& memory)
      : table(memory.Take<const float*>(std::min(tiling.table, int64_t{1} << 50))),
        zeros(memory.Take<float>(tiling.pitch)),
        in(memory.Take<float>(tiling.direct_in ? 0 : tiling.in_pixels * tiling.pitch)),
        out(memory.Take<float>(tiling.direct_out ? 0 : tiling.out_pixels * tiling.pitch)) {}

  const float** table;
  float* zeros;
  float* in;
  float* out;
};

class Tile {
 public:
  Tile(const Convolution& call, const PixelTiling& tiling, const PixelBuffers& buffers,
       int64_t index)
      : call_(call),
        filter_(call.filter),
        tiling_(tiling),
        buffers_(buffers),
        item_(index / tiling.slices / tiling.tiles_across),
        rows_{0, call.out_height},
        columns_(call.out_columns) {
    // Neighbouring tiles are neighbours in memory.
    const bool last = filter_.channels_last;
    const int64_t slice = (last ? index / tiling.tiles_across : index) % tiling.slices;
    const int64_t nth = (last ? index : index / tiling.slices) % tiling.tiles_across;
    channels_ = {nth * tiling.channels,
                 nth + 1 == tiling.tiles_across ? filter_.channels : (nth + 1) * tiling.channels};
    Range& sliced = filter_.dims == 1 ? columns_ : rows_;
    sliced.begin += slice * tiling.slice;
    if (slice + 1 < tiling.slices) sliced.end = sliced.begin + tiling.slice;
    window_rows_ = filter_.height.Window(rows_);
    window_columns_ = filter_.width.Window(columns_);
  }

  void Run(const float* weights) const {
    const int64_t plane = call_.out_height * call_.out_columns.size();
    const int64_t first = rows_.begin * columns_.size() + columns_.begin - call_.out_columns.begin;
    const ValuesOut y =
        Skip(call_.y, item_ * plane * filter_.channels +
                          (filter_.channels_last ? first * filter_.channels + channels_.begin
                                                 : channels_.begin * plane + first));
    const ValuesOut sums =
        tiling_.direct_out ? y : ValuesOut{DType::kF32, buffers_.out, tiling_.pitch};
    if (tiling_.three_by_three) {
      MultiplyThreeByThree(weights, static_cast<float*>(sums.data), sums.stride);
    } else {
      Multiply(weights, static_cast<float*>(sums.data), sums.stride);
    }

    const int64_t pixels = rows_.size() * columns_.size();
    if (filter_.activation != Activation::kNone || (filter_.channels_last && !tiling_.direct_out)) {
      call_.values.finish({.sums = static_cast<float*>(sums.data),
                           .sums_stride = sums.stride,
                           .rows = pixels,
                           .columns = channels_.size(),
                           .activation = filter_.activation,
                           .out = filter_.channels_last ? y : sums});
    }
    if (!filter_.channels_last)
      call_.values.transpose({DType::kF32, sums.data, sums.stride}, pixels, channels_.size(), y);
  }

 private:
  // Consecutive pixels, as the kernel reads them.
  struct Pixels {
    const float* first;
    int64_t stride;
  };

  // Fills a buffer with `pixels` pixels. gather(first_channel, count, to) copies their input
  // channels, and each of those is then repeated for its m output channels.
  template <typename Gather>
  Pixels Stage(int64_t pixels, float* to, const Gather& gather) const {
    const int64_t m = filter_.channels / call_.channels;
    const int64_t first = channels_.begin / m;
    if (channels_.size() < kLineChannels) std::fill_n(to, pixels * tiling_.pitch, 0.0F);
    gather(first, (channels_.end - 1) / m - first + 1, to);
    for (int64_t i = 0; m > 1 && i < pixels; ++i) {
      float* const pixel = to + i * tiling_.pitch;
      int64_t source = (channels_.end - 1) / m;
      for (int64_t c = channels_.end - 1; c >= channels_.begin; --c) {
        if (c < source * m) --source;
        pixel[c - channels_.begin] = pixel[source - first];
      }
    }
    return {to, tiling_.pitch};
  }

  Pixels Input(const Range& pixels) const {
    if (tiling_.direct_in) {
      const int64_t first = (item_ * call_.height * call_.width + pixels.begin) * call_.channels;
      return {static_cast<const float*>(call_.x.data) + first + channels_.begin, call_.channels};
    }
    return Stage(pixels.size(), buffers_.in, [&](int64_t first, int64_t count, float* to) {
      call_.Gather(item_, pixels, first, count, to, tiling_.pitch);
    });
  }

  // Gives some steps of the stream's history. They are negative, counting back from the start of x.
  Pixels History(const Range& steps, int64_t staged_pixels) const {
    const int64_t history = filter_.width.History();
    const float* from =
        call_.position.history + ((item_ + 1) * history + steps.begin) * call_.channels;
    if (call_.channels == filter_.channels && call_.channels >= kLineChannels) {
      return {from + channels_.begin, call_.channels};
    }
    return Stage(steps.size(), buffers_.in + staged_pixels * tiling_.pitch,
                 [&](int64_t first, int64_t count, float* to) {
                   call_.values.copy({DType::kF32, from + first, call_.channels}, steps.size(),
                                     count, {DType::kF32, to, tiling_.pitch});
                 });
  }

  // Points the table at the tile's inputs. `window` is its columns, counted from the start of x.
  void FillTable(const Range& window) const {
    const auto point = [&](int64_t row, const Range& columns, const Pixels& pixels) {
      const float** entry = buffers_.table + (row - window_rows_.begin) * window.size() +
                            (columns.begin - window.begin);
      for (int64_t i = 0; i < columns.size(); ++i) entry[i] = pixels.first + i * pixels.stride;
    };
    std::fill_n(buffers_.table, window_rows_.size() * window.size(), buffers_.zeros);
    const Range rows = window_rows_.Within(0, call_.height);
    const Range columns = window.Within(0, call_.width);
    if (rows.size() > 0 && columns.size() > 0) {
      const Pixels pixels = Input(
          {rows.begin * call_.width + columns.begin, (rows.end - 1) * call_.width + columns.end});
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        point(row, columns,
              {pixels.first + (row - rows.begin) * call_.width * pixels.stride, pixels.stride});
      }
    }
    const Range past = window.Within(-filter_.width.History(), 0);
    if (call_.position.history != nullptr && past.size() > 0)
      point(0, past, History(past, columns.size()));
  }

  // A store that straddles two cache lines is slow. With enough channels, one extra vector aligns
  // all the others.
  int64_t Skew(const float* out) const {
    if (channels_.size() < 8 * kLineChannels || filter_.channels % kLineChannels != 0) return 0;
    return static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(float) % kLineChannels);
  }

  // How far ahead a tile prefetches y, since the hardware does that well only for loads. A large
  // pixel looks a little way along its own channels, and a small one looks past its neighbours.
  int64_t PrefetchBytes(int64_t out_stride) const {
    if (!tiling_.direct_out) return 0;
    const int64_t pixel_bytes = out_stride * sizeof(float);
    return pixel_bytes >= 1024 ? 128
                               : (tiling_.three_by_three ? 4 : 8) * filter_.period * pixel_bytes;
  }

  // How far ahead the pixel kernel's sweeps prefetch, for outputs that are `phase` modulo the
  // period. The phases of a dilated filter each take their part of the next tile.
  int64_t SweepPrefetchBytes(int64_t phase) const {
    constexpr int64_t kCachedFloats = int64_t{1}
                                      << 16;  // An x and a y of this size fit the L2 cache.
    if (!tiling_.direct_in || !tiling_.direct_out || call_.out_floats() < kCachedFloats) return 0;
    const int64_t pixels = filter_.period == 1
                               ? kSweepOutputs
                               : columns_.size() + phase * (columns_.size() / filter_.period - 1);
    return pixels * filter_.channels * sizeof(float);
  }

  void MultiplyThreeByThree(const float* weights, float* out, int64_t out_stride) const {
    const Range rows = window_rows_.Within(0, call_.height);
    const Pixels x = Input({rows.begin * call_.width, rows.end * call_.width});
    call_.kernels.convolve_three_by_three_pixels(
        {.x = x.first,
         .x_stride = x.stride,
         .height = rows.size(),
         .width = call_.width,
         .pad_top = rows.begin - window_rows_.begin,
         .pad_left = filter_.width.pad_start,
         .zeros = buffers_.zeros,
         .stride = filter_.width.stride,
         .weights = weights + channels_.begin,
         .weights_stride = filter_.weights_stride,
         .bias = &filter_.bias[channels_.begin],
         .channels = std::max(channels_.size(), kLineChannels),
         .skew = Skew(out),
         .prefetch_bytes = PrefetchBytes(out_stride),
         .rows = rows_.size(),
         .columns = columns_.size(),
         .out = out,
         .out_stride = out_stride});
  }

  void Multiply(const float* weights, float* out, int64_t out_stride) const {
    const int64_t consumed = call_.position.consumed;
    FillTable({window_columns_.begin - consumed, window_columns_.end - consumed});
    const int64_t period = filter_.period;
    PixelArgs args = {.pitch = window_columns_.size(),
                      .spacing = filter_.spacing,
                      .slide = filter_.slide,
                      .run_length = filter_.run_length,
                      .weights = weights + channels_.begin,
                      .weights_stride = filter_.weights_stride,
                      .bias = &filter_.bias[channels_.begin],
                      .channels = std::max(channels_.size(), kLineChannels),
                      .skew = Skew(out),
                      .prefetch_bytes = PrefetchBytes(out_stride),
                      .out_stride = period * out_stride,
                      .x_stride = period * (tiling_.direct_in ? call_.channels : tiling_.pitch)};
    for (int64_t phase = 0; phase < std::min(period, columns_.size()); ++phase) {
      const auto [runs, input] = filter_.ReadsOf(columns_.begin + phase);
      args.runs = runs.data();
      args.run_count = std::ssize(runs);
      args.outputs = CeilDiv(columns_.size() - phase, period);
      if (filter_.dims == 1 && filter_.run_length > 1 && filter_.slide == 1) {
        // How many of these outputs have their first tap before that column of x.
        const auto before = [&, first = input - consumed](int64_t column) {
          return std::min(CeilDiv(std::max<int64_t>(column - first, 0), period), args.outputs);
        };
        args.inside_begin = before(0);
        args.inside_end = before(call_.width - filter_.width.reach());
        args.sweep_prefetch_bytes = SweepPrefetchBytes(phase);
      }
      for (int64_t row = 0; row < rows_.size(); ++row) {
        args.pixels = buffers_.table + row * filter_.height.stride * args.pitch +
                      (input - window_columns_.begin);
        args.out = out + (row * columns_.size() + phase) * out_stride;
        call_.kernels.convolve_pixels(args);
      }
    }
  }

  const Convolution& call_;
  const Filter& filter_;
  const PixelTiling& tiling_;
  const PixelBuffers& buffers_;
  int64_t item_;
  Range rows_;
  Range columns_;
  Range channels_;
  Range window_rows_;
  Range window_columns_;
};

}  // namespace

void AddPixelCost(const Convolution& call, Cost& cost) {
  const PixelTiling tiling(call);
  cost.scratch_bytes = CarvedBytes<PixelBuffers>(tiling);
  // A huge dilation makes the tables the real work. An entry takes as long as 64 multiply-adds.
  cost.multiply_adds = std::max(
      cost.multiply_adds,
      SaturatingProduct({call.batch, tiling.slices, tiling.tiles_across, tiling.table, 64}));
}

absl::Status ConvolvePixels(const Convolution& call, const float* weights, ThreadPool& pool) {
  const PixelTiling tiling(call);
  const int64_t tiles = call.batch * tiling.slices * tiling.tiles_across;
  return call.ForTiles(tiles, tiling.table, pool, [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                              Scratch::Borrow(CarvedBytes<PixelBuffers>(tiling)));
    Carver memory(scratch.data());
    const PixelBuffers buffers(tiling, memory);
    std::fill_n(buffers.zeros, tiling.pitch, 0.0F);
    for (int64_t index = begin; index < end; ++index)
      Tile(call, tiling, buffers, index).Run(weights);
    return absl::OkStatus();
  });
}

}  // namespace lanewise
