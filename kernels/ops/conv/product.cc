// Runs a convolution a block of tiles at a time. A block's planes stay in the L2 cache while the
// weights stream past them, a few strips at a time, and those strips go straight back to rows of y.
#include <algorithm>
#include <array>

#include "kernels/base/status_macros.h"
#include "kernels/ops/conv/conv.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

constexpr int64_t kTileRows = 12;  // A multiple of the rows in every register tile.
constexpr int64_t kChunkStrips = PlanesArgs::kTileStrips;
// Weights that fit the L2 cache need few tiles in a block, whose planes then stay small. Larger
// ones come from memory for each block, so they want many, as far as the planes themselves fit.
constexpr int64_t kCachedWeightBytes = 512 << 10;
constexpr int64_t kFewestTiles = 24;
constexpr int64_t kSmallPlaneBytes = 24 << 10;
constexpr int64_t kTilesForMemory = 48;
constexpr int64_t kMostTiles = 144;
constexpr int64_t kLargePlaneBytes = 400 << 10;
// Less than this is not worth another thread.
constexpr int64_t kWorkPerThread = int64_t{1} << 18;

int64_t TileWork(const Conv& conv) {
  const ConvTiling& tiling = conv.tiling();
  // A transform takes about as long as this many multiply-adds for each value of a plane.
  constexpr int64_t kTransformWork = 8;
  return SaturatingProduct({tiling.parts, tiling.matrices(), tiling.depth + kTransformWork,
                            conv.packed().strips * kStrip + kTransformWork});
}

// How a call's tiles are cut into blocks, and the memory that a block needs. Sizes are in floats.
struct ConvBlocking {
  ConvBlocking(const Conv& conv, const ConvRows& rows, const ConvFusion& fusion, int threads)
      : tiles(conv.tiling().TilesOf(rows.axis, rows.outputs)) {
    const ConvTiling& tiling = conv.tiling();
    const int64_t tile_bytes = tiling.planes * tiling.depth * sizeof(float);
    const bool cached = conv.bytes() <= kCachedWeightBytes;
    const int64_t fitting = (cached ? kSmallPlaneBytes : kLargePlaneBytes) / tile_bytes;
    const int64_t most = std::clamp(fitting / kTileRows * kTileRows,
                                    cached ? kFewestTiles : kTilesForMemory, kMostTiles);
    // Steps that work on whole rows need all the tiles that are interleaved in those rows.
    const bool by_rows = fusion.revisits() || fusion.before != Activation::kNone;
    unit = by_rows ? tiling.interleaved() : 1;
    const int64_t units = CeilDiv(tiles.size(), unit);
    const bool parallel = SaturatingProduct({tiles.size(), TileWork(conv)}) > 2 * kWorkPerThread;
    // With few tiles, threads share each block by its outputs, so that each weight is read once.
    shared = parallel && !cached && tiles.size() < threads * kTilesForMemory &&
             conv.packed().strips >= threads * kChunkStrips / 2 && threads > 1;
    blocks = CeilDiv(units, std::max<int64_t>(most / unit, 1));
    if (parallel && !shared) blocks = std::min(RoundUp(blocks, threads), units);
    block_units = CeilDiv(units, blocks);
    if (!shared && unit == 1 && cached)
      block_units = std::min(most, RoundUp(block_units, kTileRows));
    blocks = CeilDiv(units, block_units);
    capacity = std::min(block_units * unit, most);

    // Odd numbers of cache lines spread the strips, and the planes, over the cache's sets.
    pitch = (capacity | 1) * kStrip;
    input_plane = tiling.depth / kStrip * pitch | kStrip;
    // If they fit, the sums take the place of planes that have been used, which are still in cache.
    in_place = !shared && tiling.parts == 1 && tiling.planes > 1 &&
               conv.packed().strips * kStrip <= tiling.depth;
    chunk = in_place ? conv.packed().strips : std::min(conv.packed().strips, kChunkStrips);
    output_plane = in_place ? input_plane : chunk * pitch | kStrip;
    pair_scratch = tiling.pairs > 0 ? input_plane + kChunkStrips * pitch : 0;
    sums = pair_scratch + (in_place ? 2 : tiling.planes) * output_plane;
    const int64_t steps = block_units * unit * tiling.tile_steps;
    if (fusion.before != Activation::kNone) {
      const int64_t window = steps * tiling.inner.stride + tiling.inner.reach();
      activated = SaturatingProduct({std::min(window, rows.inputs.size()), conv.shape().inputs});
    }
    if (fusion.gate) {
      ungated = SaturatingProduct(
          {std::min(steps * tiling.rows_per_step, rows.outputs.size()), conv.shape().outputs});
    }
  }

  Range tiles;
  int64_t unit;  // Tiles that stay together.
  int64_t blocks;
  int64_t block_units;
  bool shared;
  int64_t capacity;  // Tiles that are transformed at a time.
  int64_t pitch;
  int64_t input_plane;
  int64_t output_plane;
  bool in_place;
  int64_t chunk;  // Strips that go through all the planes, and back to y, before the next ones.
  int64_t pair_scratch;
  int64_t sums;  // With that scratch before them.
  int64_t activated = 0;
  int64_t ungated = 0;
};

struct ConvMemory {
  ConvMemory(const ConvTiling& tiling, const ConvBlocking& blocking, Carver& memory)
      : sums(memory.Take<float>(blocking.sums)),
        planes(memory.Take<float>(tiling.planes * blocking.input_plane)),
        activated(memory.Take<float>(blocking.activated)),
        ungated(memory.Take<float>(blocking.ungated)) {}

  float* sums;
  float* planes;     // Straight after the sums, which may run on into them.
  float* activated;  // Rows of x after their activation.
  float* ungated;    // Rows of y before their gate.
};

class ConvProduct {
 public:
  ConvProduct(const Conv& conv, const ConvRows& rows, const ConvFusion& fusion, ThreadPool& pool)
      : conv_(conv),
        tiling_(conv.tiling()),
        rows_(rows),
        fusion_(fusion),
        pool_(pool),
        kernels_(ConvKernelsFor(conv.isa())),
        gemm_(GemmKernelsFor(conv.isa())),
        values_(ValueKernelsFor(conv.isa())),
        blocking_(conv, rows, fusion, pool.threads()) {}

  absl::Status Run(Supervisor* supervisor) const {
    const int64_t block_tiles = blocking_.block_units * blocking_.unit;
    const int64_t work = SaturatingProduct({block_tiles, TileWork(conv_)});
    const int64_t grain = blocking_.shared ? blocking_.blocks : CeilDiv(kWorkPerThread, work);
    const int64_t bytes = CarvedBytes<ConvMemory>(tiling_, blocking_);
    return RunInSlices(
        {blocking_.blocks, grain, work}, pool_, supervisor, [&](int64_t begin, int64_t end) {
          LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(bytes));
          Carver carver(scratch.data());
          const ConvMemory memory(tiling_, blocking_, carver);
          for (int64_t block = begin; block < end; ++block) {
            const int64_t first = blocking_.tiles.begin + block * block_tiles;
            LANEWISE_RETURN_IF_ERROR(
                RunBlock({first, std::min(first + block_tiles, blocking_.tiles.end)}, memory));
          }
          return absl::OkStatus();
        });
  }

 private:
  absl::Status RunBlock(const Range& tiles, const ConvMemory& memory) const {
    // If the block is made of whole units, these are the inner convolution's outputs in it.
    const Range steps = {tiles.begin * tiling_.tile_steps,
                         RoundUp(tiles.end, blocking_.unit) * tiling_.tile_steps};
    ConvRows own = rows_;
    if (fusion_.before != Activation::kNone) Activate(steps, memory.activated, own);
    if (fusion_.revisits()) {
      const int64_t removed = ConvTiling::Removed(rows_.axis);
      own.outputs = Range{steps.begin * tiling_.rows_per_step - removed,
                          steps.end * tiling_.rows_per_step - removed}
                        .Within(rows_.outputs.begin, rows_.outputs.end);
      own.y = fusion_.gate ? memory.ungated
                           : rows_.y + (own.outputs.begin - rows_.outputs.begin) * Outputs();
    }
    for (int64_t first = tiles.begin; first < tiles.end; first += blocking_.capacity) {
      const TileRun run = {first, std::min(blocking_.capacity, tiles.end - first),
                           tiling_.tile_steps, tiling_.interleaved()};
      for (int64_t group = 0; group < conv_.shape().groups; ++group)
        LANEWISE_RETURN_IF_ERROR(RunGroup(own, run, group, memory));
    }
    if (fusion_.revisits()) {
      Share(own.outputs.size(), [&](int64_t begin, int64_t end) { Revisit(own, {begin, end}); });
    }
    return absl::OkStatus();
  }

  absl::Status RunGroup(const ConvRows& rows, const TileRun& run, int64_t group,
                        const ConvMemory& memory) const {
    Share(run.count, [&](int64_t begin, int64_t end) {
      TransformInput(rows, {run.first + begin, end - begin, run.size, run.dilation}, group,
                     memory.planes + begin * kStrip);
    });
    const int64_t strips = conv_.packed().strips;
    for (int64_t part = group; part < tiling_.parts; part += conv_.shape().groups) {
      if (!blocking_.shared) {
        Multiply(rows, run, part, {0, strips}, memory.planes, memory.sums);
        continue;
      }
      const int64_t share = CeilDiv(strips, pool_.threads());
      const int64_t bytes = blocking_.sums * sizeof(float);
      LANEWISE_RETURN_IF_ERROR(
          pool_.TryForRanges(CeilDiv(strips, share), 1, [&](int64_t begin, int64_t end) {
            LANEWISE_ASSIGN_OR_RETURN(const Scratch sums, Scratch::Borrow(bytes));
            Multiply(rows, run, part, {begin * share, std::min(end * share, strips)}, memory.planes,
                     reinterpret_cast<float*>(sums.data()));
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }

  void Share(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) const {
    if (!blocking_.shared) return body(0, count);
    pool_.ParallelForRanges(count, std::max<int64_t>(count / pool_.threads(), 1), body);
  }

  int64_t Outputs() const { return conv_.shape().outputs; }

  // Points `rows` at a copy of the rows of x that `steps` read, with the activation applied.
  void Activate(const Range& steps, float* copy, ConvRows& rows) const {
    const int64_t width = conv_.shape().inputs;
    const Range window =
        tiling_.Padded(rows.axis).Window(steps).Within(rows.inputs.begin, rows.inputs.end);
    values_.finish({.sums = rows.x + (window.begin - rows.inputs.begin) * width,
                    .rows = 1,
                    .columns = window.size() * width,
                    .activation = fusion_.before,
                    .out = {DType::kF32, copy, 0}});
    rows.inputs = window;
    rows.x = copy;
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): written through the arguments.
  void TransformInput(const ConvRows& rows, const TileRun& run, int64_t group, float* to) const {
    const int64_t channels = conv_.shape().inputs / conv_.shape().groups;
    kernels_.transform_input[static_cast<int>(tiling_.scheme)](
        {.x = rows.inputs.size() > 0 ? rows.x + group * channels : nullptr,
         .x_stride = conv_.shape().inputs,
         .begin = rows.inputs.begin,
         .end = rows.inputs.end,
         .channels = channels,
         .padding = tiling_.Padded(rows.axis).pad_start,
         .slope = fusion_.slope,
         .tiles = run,
         .taps = tiling_.inner.taps,
         .stride = tiling_.inner.stride,
         .tap_dilation = tiling_.inner.dilation,
         .planes = to,
         .strides = {blocking_.input_plane, blocking_.pitch}});
  }

  // The rows of x that the next run of tiles adds, and the rows of y that this one writes. A narrow
  // layer would otherwise wait for them for longer than it multiplies.
  std::array<PlanesArgs::Wanted, 2> WantedAfter(const ConvRows& rows, const TileRun& run) const {
    if (blocking_.shared || tiling_.parts > 1) return {};
    const int64_t first = run.first * run.size;
    const int64_t steps = run.count * run.size;
    const int64_t read = tiling_.Padded(rows.axis).Window({first, first + steps}).end;
    const int64_t removed = ConvTiling::Removed(rows.axis);
    const auto wanted = [](const float* data, const Range& all, const Range& some, int64_t width) {
      const Range inside = some.Within(all.begin, all.end);
      if (inside.size() <= 0) return PlanesArgs::Wanted();
      return PlanesArgs::Wanted{data + (inside.begin - all.begin) * width, inside.size() * width};
    };
    return {wanted(rows.x, rows.inputs, {read, read + steps * tiling_.inner.stride},
                   conv_.shape().inputs),
            wanted(rows.y, rows.outputs,
                   {first * tiling_.rows_per_step - removed,
                    (first + steps) * tiling_.rows_per_step - removed},
                   Outputs())};
  }

  // The share of `all` that is requested while `count` strips are multiplied.
  PlanesArgs::Wanted Part(const PlanesArgs::Wanted& all, int64_t strip, int64_t count) const {
    const int64_t each = all.floats / conv_.packed().strips;
    return {all.from + each * strip, each * count};
  }

  void Multiply(const ConvRows& rows, const TileRun& run, int64_t part, const Range& strips,
                const float* planes, float* scratch) const {
    float* const sums = scratch + blocking_.pair_scratch;
    const PackedConv& packed = conv_.packed();
    const bool last_look = !fusion_.revisits();
    const int64_t first_row = rows.outputs.begin + ConvTiling::Removed(rows.axis);
    const auto [wanted_x, wanted_y] = WantedAfter(rows, run);
    for (int64_t strip = strips.begin, count = 0; strip < strips.end; strip += count) {
      // Chunks are as even as can be, since a strip on its own would be bound by loads.
      const int64_t left = strips.end - strip;
      count = CeilDiv(left, CeilDiv(left, blocking_.chunk));
      const int64_t index = part * packed.strips + strip;
      gemm_.multiply_planes(
          {.weights = packed.weights.as<float>() + index * packed.strip_floats,
           .strip_floats = packed.strip_floats,
           .strips = count,
           .real_planes = tiling_.planes - 2 * tiling_.pairs,
           .pairs = tiling_.pairs,
           .depth = tiling_.depth,
           .rows = run.count,
           .x = planes,
           .x_plane = blocking_.input_plane,
           .sums = sums,
           .sums_plane = blocking_.output_plane,
           .pitch = blocking_.pitch,
           .scratch = scratch,
           .wanted = {Part(wanted_x, strip, count), Part(wanted_y, strip, count)}});
      kernels_.transform_output[static_cast<int>(tiling_.scheme)](
          {.planes = sums,
           .strides = {blocking_.output_plane, blocking_.pitch},
           .tiles = run,
           .columns = std::min(count * kStrip, tiling_.columns - strip * kStrip),
           .bias = packed.bias.as<float>() + index * kStrip,
           .y = rows.y,
           .y_stride = tiling_.rows_per_step * Outputs(),
           .offset = part * tiling_.columns + strip * kStrip - first_row * Outputs(),
           .floats = rows.outputs.size() * Outputs(),
           .residuals = {last_look ? fusion_.residuals[0] : nullptr, fusion_.residuals[1]},
           .divisor = fusion_.divisor,
           .factor = fusion_.factor});
    }
  }

  // Applies the activation, the gate or the scale, and then the residual, to some of a block's
  // rows.
  void Revisit(const ConvRows& block, const Range& some) const {
    const int64_t width = fusion_.gate ? Outputs() / 2 : Outputs();
    const int64_t first = (block.outputs.begin - rows_.outputs.begin + some.begin) * width;
    float* const sums = block.y + some.begin * Outputs();
    const float* const residual = fusion_.residuals[0];
    FinishArgs args = {
        .sums = sums,
        .sums_stride = Outputs(),
        .rows = some.size(),
        .columns = width,
        .activation = fusion_.activation,
        .scale = fusion_.scale,
        .residual = {DType::kF32, residual == nullptr ? nullptr : residual + first, width},
        .out = {DType::kF32, rows_.y + first, width}};
    if (fusion_.gate) {
      values_.finish({.sums = sums + width,
                      .sums_stride = Outputs(),
                      .rows = some.size(),
                      .columns = width,
                      .activation = *fusion_.gate,
                      .out = {DType::kF32, sums + width, Outputs()}});
      args.scale = sums + width;
      args.scale_stride = Outputs();
    } else if (fusion_.scale == nullptr) {
      args.columns *= std::exchange(args.rows, 1);  // As one long row, narrow ones fill the lanes.
    }
    values_.finish(args);
  }

  const Conv& conv_;
  const ConvTiling& tiling_;
  const ConvRows& rows_;
  const ConvFusion& fusion_;
  ThreadPool& pool_;
  const ConvKernels& kernels_;
  const GemmKernels& gemm_;
  const ValueKernels& values_;
  const ConvBlocking blocking_;
};

}  // namespace

absl::Status Conv::ApplyTo(const ConvRows& rows, const ConvFusion& fusion, ThreadPool& pool,
                           Supervisor* supervisor) const {
  if (rows.outputs.size() <= 0) return absl::OkStatus();
  return ConvProduct(*this, rows, fusion, pool).Run(supervisor);
}

Cost Conv::CostOf(const ConvRows& rows, const ConvFusion& fusion) const {
  if (rows.outputs.size() <= 0) return {};
  const ConvBlocking blocking(*this, rows, fusion, 1);
  return {.output_bytes = SaturatingProduct({rows.outputs.size(), shape_.outputs, sizeof(float)}),
          .scratch_bytes = CarvedBytes<ConvMemory>(tiling_, blocking),
          .multiply_adds = SaturatingProduct({blocking.tiles.size(), TileWork(*this)})};
}

}  // namespace lanewise
