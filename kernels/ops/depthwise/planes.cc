// Convolves a channels-first tensor through padded copies, for filters that direct.cc does not
// take. A tile is several whole channels, or a slice of one (steps in 1-D, whole rows in 2-D), so
// it is one stretch of x and one of y.
//
// Each channel is copied into zeros, as [column parity][row][pitch], with its first real column
// aligned. Only a stride of 2 has two parities: it turns every tap into a plain vector load.
#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/ops/depthwise/convolution.h"
#include "kernels/ops/values/values.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {
namespace {

constexpr int64_t kAlignment = kCacheLine / sizeof(float);  // No vector is wider.

struct PlaneTiling {
  explicit PlaneTiling(const Convolution& call) {
    const Filter& filter = call.filter;
    const bool is_1d = filter.dims == 1;
    const Axis& axis = is_1d ? filter.width : filter.height;
    parities = filter.width.transposed ? 1 : filter.width.stride;
    const int64_t length = is_1d ? call.out_columns.size() : call.out_height;
    const int64_t line = is_1d ? 1 : call.out_columns.size() * parities;
    const int64_t shrink = axis.transposed ? 1 : axis.stride;
    // A slice is long beside the filter's reach, since neighbouring slices copy that much twice.
    const int64_t wanted =
        std::max({kTileFloats / line / shrink, 4 * axis.reach() / shrink, int64_t{1}});
    slice = std::min(RoundUp(CeilDiv(length, CeilDiv(length, wanted)), is_1d ? 8 * kAlignment : 8),
                     length);
    slices = CeilDiv(length, slice);

    // A transposed window can be one longer at another phase.
    const int64_t columns =
        filter.width.Window({0, is_1d ? slice : call.out_columns.size()}).size() + 1;
    pitch = RoundUp(CeilDiv(columns - 1, parities), kAlignment) + kAlignment;
    parity_floats = std::min(SaturatingProduct({is_1d ? 1 : axis.Window({0, slice}).size(), pitch}),
                             int64_t{1} << 50);
    // The copy of a narrow, strided plane is mostly alignment, which is never touched.
    tile_channels = slices > 1 ? 1
                               : std::clamp<int64_t>((pitch <= 2 * kAlignment ? parities : 1) *
                                                         kTileFloats / channel_floats(),
                                                     1, filter.channels);
    channel_tiles = CeilDiv(filter.channels, tile_channels);
    out_floats = call.y.dtype == DType::kF32
                     ? 0
                     : tile_channels * slice * (is_1d ? 1 : call.out_columns.size());
    taps = filter.taps();
  }

  int64_t channel_floats() const { return parities * parity_floats; }
  // The kernel reads up to two vectors past the last row.
  int64_t in_floats() const { return tile_channels * channel_floats() + 2 * kAlignment; }

  int64_t parities;
  int64_t slice;
  int64_t slices;
  int64_t tile_channels;
  int64_t channel_tiles;
  int64_t pitch;
  int64_t parity_floats;
  int64_t out_floats;
  int64_t taps;
};

struct PlaneBuffers {
  PlaneBuffers(const PlaneTiling& tiling, Carver& memory)
      : in(memory.Take<float>(tiling.in_floats())),
        out(memory.Take<float>(tiling.out_floats)),
        taps(memory.Take<PlaneTap>(tiling.taps)) {}

  float* in;
  float* out;
  PlaneTap* taps;
};

// One slice of the sliced axis, with what all the channels share in it.
class Slice {
 public:
  Slice(const Convolution& call, const PlaneTiling& tiling, const PlaneBuffers& buffers,
        int64_t index)
      : call_(call),
        filter_(call.filter),
        tiling_(tiling),
        buffers_(buffers),
        rows_{0, call.out_height},
        columns_(call.out_columns) {
    Range& sliced = filter_.dims == 1 ? columns_ : rows_;
    sliced.begin += index * tiling.slice;
    sliced.end = std::min(sliced.end, sliced.begin + tiling.slice);
    const Range window_rows = filter_.height.Window(rows_);
    const Range window = filter_.width.Window(columns_);
    window_ = {window.begin - call.position.consumed, window.end - call.position.consumed};
    x_rows_ = window_rows.Within(0, call.height);
    x_columns_ = window_.Within(0, call.width);
    const bool reads_x = x_rows_.size() > 0 && x_columns_.size() > 0;
    const int64_t lead = reads_x ? x_columns_.begin - window_.begin : 0;
    origin_ = RoundUp(lead, kAlignment * tiling.parities) - lead - window_.begin;
    if (reads_x) {
      x_place_ = Place(x_rows_.begin - window_rows.begin, x_columns_.begin);
    } else {
      x_rows_ = {};
    }
    ListTaps();
  }

  // Removes what another slice left in this one's padding.
  void ClearPadding() const {
    const int64_t x_floats = filter_.dims == 1
                                 ? x_rows_.size() * x_columns_.size() / tiling_.parities
                                 : std::max<int64_t>(x_rows_.size() - 1, 0) * tiling_.pitch;
    for (int64_t parity = 0; parity < tiling_.parities; ++parity) {
      float* const plane = buffers_.in + parity * tiling_.parity_floats;
      std::fill_n(plane, x_place_, 0.0F);
      std::fill(plane + x_place_ + x_floats, plane + tiling_.parity_floats, 0.0F);
    }
  }

  void Run(int64_t item, const Range& channels, const float* weights) const {
    const int64_t m = filter_.channels / call_.channels;
    const int64_t x_first = (item * call_.channels + channels.begin / m) * call_.x.stride +
                            x_rows_.begin * call_.width + x_columns_.begin;
    StageInput(x_first, channels, m);
    if (call_.position.history != nullptr) StageHistory(item, channels, m);

    const int64_t y_first = (item * filter_.channels + channels.begin) * call_.y.stride +
                            rows_.begin * columns_.size() + columns_.begin -
                            call_.out_columns.begin;
    const int64_t count = channels.size() * rows_.size() * columns_.size();
    const ValuesOut y = Skip(call_.y, y_first);
    float* const sums = y.dtype == DType::kF32 ? static_cast<float*>(y.data) : buffers_.out;
    call_.kernels.convolve_planes(
        {.in = buffers_.in,
         .channel_pitch = tiling_.channel_floats(),
         .row_pitch = filter_.height.stride * tiling_.pitch,
         .phases = Phases(),
         .taps = {buffers_.taps, buffers_.taps + first_phase_taps_, buffers_.taps + tiling_.taps},
         .weights = weights + channels.begin,
         .bias = &filter_.bias[channels.begin],
         .channels = channels.size(),
         .rows = rows_.size(),
         .columns = columns_.size(),
         .out = sums});
    call_.FinishStretch(sums, count, y);
  }

 private:
  int Phases() const {
    return filter_.width.transposed ? static_cast<int>(filter_.width.stride) : 1;
  }

  // Where a row of the window and a column of x are in a channel's copy.
  int64_t Place(int64_t row, int64_t column) const {
    const int64_t at = origin_ + column;
    return row * tiling_.pitch +
           (tiling_.parities == 1 ? at : at % 2 * tiling_.parity_floats + at / 2);
  }

  void ListTaps() {
    const Axis& width = filter_.width;
    PlaneTap* tap = buffers_.taps;
    for (int phase = 0; phase < Phases(); ++phase) {
      const Filter::Reads reads = filter_.ReadsOf(columns_.begin + phase);
      for (const TapRun& run : reads.runs) {
        for (int k = 0; k < filter_.run_length; ++k) {
          const int64_t column =
              reads.input - call_.position.consumed + run.column + k * width.dilation;
          *tap++ = {Place(run.row, column), (run.weight + k) * filter_.weights_stride};
        }
      }
      if (phase == 0) first_phase_taps_ = tap - buffers_.taps;
    }
  }

  // With a multiplier, each output channel gets its own copy.
  void StageInput(int64_t x_first, const Range& channels, int64_t m) const {
    for (int64_t c = channels.begin, count = 0; c < channels.end; c += count) {
      count = m == 1 ? channels.size() : std::min(m - c % m, channels.end - c);
      const ValuesIn from = Skip(call_.x, x_first + (c / m - channels.begin / m) * call_.x.stride);
      call_.kernels.stage(
          {.from = {from.dtype, from.data, m == 1 ? from.stride : 0},
           .width = call_.width,
           .channels = count,
           .rows = x_rows_.size(),
           .columns = x_columns_.size(),
           .to = buffers_.in + (c - channels.begin) * tiling_.channel_floats() + x_place_,
           .channel_pitch = tiling_.channel_floats(),
           .row_pitch = tiling_.pitch,
           .odd_offset = (tiling_.parities - 1) * tiling_.parity_floats});
    }
  }

  void StageHistory(int64_t item, const Range& channels, int64_t m) const {
    const int64_t history = filter_.width.History();
    const Range steps = window_.Within(-history, 0);
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const float* from = call_.position.history + ((item + 1) * history + step) * call_.channels;
      float* to = buffers_.in + Place(0, step);
      for (int64_t c = channels.begin; c < channels.end; ++c, to += tiling_.channel_floats()) {
        *to = from[m == 1 ? c : c / m];
      }
    }
  }

  const Convolution& call_;
  const Filter& filter_;
  const PlaneTiling& tiling_;
  const PlaneBuffers& buffers_;
  Range rows_;  // These two are in y.
  Range columns_;
  Range window_;  // The columns that they read, counted from the start of x.
  Range x_rows_;
  Range x_columns_;
  int64_t origin_;
  int64_t x_place_ = 0;
  int64_t first_phase_taps_ = 0;
};

}  // namespace

void AddPlaneCost(const Convolution& call, Cost& cost) {
  const PlaneTiling tiling(call);
  cost.scratch_bytes = CarvedBytes<PlaneBuffers>(tiling);
  // With a huge dilation, copying the padded input costs more than multiplying it.
  cost.multiply_adds = std::max(
      cost.multiply_adds,
      SaturatingProduct({call.batch, tiling.slices, tiling.channel_tiles, tiling.in_floats(), 4}));
}

absl::Status ConvolvePlanes(const Convolution& call, const float* weights, ThreadPool& pool) {
  const PlaneTiling tiling(call);
  const int64_t tiles = call.batch * tiling.channel_tiles * tiling.slices;
  return call.ForTiles(tiles, tiling.in_floats(), pool, [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                              Scratch::Borrow(CarvedBytes<PlaneBuffers>(tiling)));
    Carver memory(scratch.data());
    const PlaneBuffers buffers(tiling, memory);
    std::fill_n(buffers.in, tiling.in_floats(), 0.0F);
    std::optional<Slice> slice;
    for (int64_t index = begin; index < end; ++index) {
      if (!slice || tiling.slices > 1) slice.emplace(call, tiling, buffers, index % tiling.slices);
      if (tiling.slices > 1) slice->ClearPadding();
      const int64_t channel_tile = index / tiling.slices;
      const int64_t first = channel_tile % tiling.channel_tiles * tiling.tile_channels;
      slice->Run(channel_tile / tiling.channel_tiles,
                 {first, std::min(first + tiling.tile_channels, call.filter.channels)}, weights);
    }
    return absl::OkStatus();
  });
}

}  // namespace lanewise
