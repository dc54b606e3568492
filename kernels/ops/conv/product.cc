// Runs a convolution a block of tiles at a time. A block's planes stay in the L2 cache while the
// weights stream past them, a few strips at a time, and those strips go straight back to rows of y.
#include <algorithm>
#include <array>

#include "kernels/base/status_macros.h"
#include "kernels/ops/conv/blocking.h"
#include "kernels/ops/moments/kernel_table.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

constexpr int64_t kChunkStrips = ConvBlocking::kChunkStrips;

struct ConvMemory {
  ConvMemory(const ConvTiling& tiling, const ConvBlocking& blocking, Carver& memory)
      : sums(memory.Take<float>(blocking.sums)),
        planes(memory.Take<float>(tiling.planes * blocking.input_plane)),
        activated(memory.Take<float>(blocking.activated)),
        ungated(memory.Take<float>(blocking.ungated)) {}

  float* sums;
  float* planes;     // Follows `sums` directly, so that in-place sums can run on into it.
  float* activated;  // The block's rows of x, after the prologue.
  float* ungated;    // The block's rows of y, before the gate.
};

// The part of one piece that falls in one block.
struct BlockPart {
  const ConvRows* piece;
  ConvRows rows;  // The piece's rows, but x and y may point to the block's copies.
  Range tiles;
  TileRun run = {};  // Those of `tiles` that are in the planes now.
  int64_t slot = 0;  // The row of the planes that holds the run's first tile.
};
using BlockParts = absl::InlinedVector<BlockPart, 2>;

class ConvProduct {
 public:
  ConvProduct(const Conv& conv, absl::Span<const ConvRows> signals, const ConvFusion& fusion,
              ThreadPool& pool)
      : conv_(conv),
        tiling_(conv.tiling()),
        fusion_(fusion),
        pool_(pool),
        kernels_(ConvKernelsFor(conv.isa())),
        gemm_(GemmKernelsFor(conv.isa())),
        values_(ValueKernelsFor(conv.isa())),
        blocking_(conv, signals, fusion, pool.threads()) {}

  absl::Status Run(Supervisor* supervisor) const {
    const int64_t work =
        SaturatingProduct({blocking_.block_units, blocking_.unit, TileWork(conv_)});
    const int64_t grain =
        blocking_.shared ? blocking_.blocks : CeilDiv(ConvBlocking::kWorkPerThread, work);
    const int64_t bytes = CarvedBytes<ConvMemory>(tiling_, blocking_);
    return RunInSlices({blocking_.blocks, grain, work}, pool_, supervisor,
                       [&](int64_t begin, int64_t end) {
                         LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch, Scratch::Borrow(bytes));
                         Carver carver(scratch.data());
                         const ConvMemory memory(tiling_, blocking_, carver);
                         for (int64_t block = begin; block < end; ++block)
                           LANEWISE_RETURN_IF_ERROR(RunBlock(block, memory));
                         return absl::OkStatus();
                       });
  }

 private:
  // Finds the parts of pieces that make up a block, and runs the prologue on their rows of x.
  BlockParts PartsOf(int64_t block, const ConvMemory& memory) const {
    const Range units = {block * blocking_.block_units, (block + 1) * blocking_.block_units};
    const auto& pieces = blocking_.pieces;
    const ConvPiece* piece = std::partition_point(pieces.begin(), pieces.end(),
                                                  [&](const ConvPiece& each) {
                                                    return each.first_unit <= units.begin;
                                                  }) -
                             1;
    BlockParts parts;
    float* activated = memory.activated;
    float* ungated = memory.ungated;
    for (; piece != pieces.end() && piece->first_unit < units.end; ++piece) {
      const ConvRows& all = piece->rows;
      const int64_t origin = piece->tiles.begin - piece->first_unit * blocking_.unit;
      const Range tiles = piece->tiles.Within(origin + units.begin * blocking_.unit,
                                              origin + units.end * blocking_.unit);
      // The positions that these tiles cover. With a prologue or an epilogue, which alone use this,
      // the block is made of whole units, so the positions have no gaps.
      const Range positions = {tiles.begin * tiling_.tile_positions,
                               RoundUp(tiles.end, blocking_.unit) * tiling_.tile_positions};
      ConvRows& own = parts.emplace_back(BlockPart{&all, all, tiles}).rows;
      if (fusion_.has_prologue()) activated = RunPrologue(positions, activated, own);
      if (!fusion_.has_epilogue()) continue;
      const int64_t removed = ConvTiling::Removed(all.axis);
      own.outputs = Range{positions.begin * tiling_.rows_per_position - removed,
                          positions.end * tiling_.rows_per_position - removed}
                        .Within(all.outputs.begin, all.outputs.end);
      own.y = fusion_.gate ? std::exchange(ungated, ungated + own.outputs.size() * Outputs())
                           : all.y + (own.outputs.begin - all.outputs.begin) * Outputs();
      own.residuals[0] = nullptr;
    }
    return parts;
  }

  absl::Status RunBlock(int64_t block, const ConvMemory& memory) const {
    BlockParts parts = PartsOf(block, memory);
    // A block needs more than one round only if it is a single unit with more tiles than the planes
    // hold. It then has one part.
    for (int64_t done = 0; done < parts[0].tiles.size(); done += blocking_.capacity) {
      int64_t count = 0;
      for (BlockPart& part : parts) {
        part.run = {part.tiles.begin + done, std::min(blocking_.capacity, part.tiles.size() - done),
                    tiling_.tile_positions, tiling_.interleaved()};
        part.slot = std::exchange(count, count + part.run.count);
      }
      for (int64_t group = 0; group < conv_.shape().groups; ++group)
        LANEWISE_RETURN_IF_ERROR(RunGroup(parts, count, group, memory));
    }
    if (!fusion_.has_epilogue()) return absl::OkStatus();
    for (const BlockPart& part : parts)
      Share(part.rows.outputs.size(), [&](int64_t begin, int64_t end) {
        RunEpilogue(part, {begin, end});
      });
    return absl::OkStatus();
  }

  absl::Status RunGroup(const BlockParts& parts, int64_t count, int64_t group,
                        const ConvMemory& memory) const {
    Share(count, [&](int64_t begin, int64_t end) {
      for (const auto& [piece, rows, tiles, run, slot] : parts) {
        const Range slots = Range{slot, slot + run.count}.Within(begin, end);
        if (slots.size() == 0) continue;
        TransformInput(rows, {run.first + slots.begin - slot, slots.size(), run.size, run.dilation},
                       group, memory.planes + slots.begin * kStrip);
      }
    });
    const int64_t strips = conv_.packed().strips;
    for (int64_t product = group; product < tiling_.parts; product += conv_.shape().groups) {
      if (!blocking_.shared) {
        Multiply(parts, product, {0, strips}, memory.planes, memory.sums);
        continue;
      }
      const int64_t share = CeilDiv(strips, pool_.threads());
      const int64_t bytes = blocking_.sums * sizeof(float);
      LANEWISE_RETURN_IF_ERROR(
          pool_.TryForRanges(CeilDiv(strips, share), 1, [&](int64_t begin, int64_t end) {
            LANEWISE_ASSIGN_OR_RETURN(const Scratch sums, Scratch::Borrow(bytes));
            Multiply(parts, product, {begin * share, std::min(end * share, strips)}, memory.planes,
                     reinterpret_cast<float*>(sums.data()));
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }

  // Runs body(begin, end) over `count` items: on all the threads if they share each block, and
  // otherwise on this one.
  void Share(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) const {
    if (!blocking_.shared) return body(0, count);
    pool_.ParallelForRanges(count, std::max<int64_t>(count / pool_.threads(), 1), body);
  }

  int64_t Outputs() const { return conv_.shape().outputs; }

  // Copies the rows of x that `positions` read, through the norm and the activation, and points
  // `rows` at the copy. Returns the end of the copy.
  float* RunPrologue(const Range& positions, float* copy, ConvRows& rows) const {
    const int64_t width = conv_.shape().inputs;
    const Range window =
        tiling_.Padded(rows.axis).Window(positions).Within(rows.inputs.begin, rows.inputs.end);
    const float* x = rows.x + (window.begin - rows.inputs.begin) * width;
    if (fusion_.norm != nullptr) {
      MomentKernelsFor(conv_.isa())
          .standardize({std::exchange(x, copy), window.size(), width, fusion_.norm,
                        fusion_.snake_frequency, fusion_.snake_gain, copy});
    } else if (fusion_.snake_gain != nullptr) {
      values_.snake({x, window.size(), width, fusion_.snake_frequency, fusion_.snake_gain, copy});
    }
    if (fusion_.before != Activation::kNone) {
      values_.finish({.sums = x,
                      .rows = 1,
                      .columns = window.size() * width,
                      .activation = fusion_.before,
                      .out = {DType::kF32, copy, 0}});
    }
    rows.inputs = window;
    rows.x = copy;
    return copy + window.size() * width;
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

  // The memory to prefetch during the products: the rows of x that the next run of tiles will add,
  // and the rows of y that this run will write. A narrow layer would otherwise spend longer waiting
  // for them than multiplying.
  std::array<PlanesArgs::Wanted, 2> WantedAfter(const ConvRows& rows, const TileRun& run) const {
    if (blocking_.shared || tiling_.parts > 1) return {};
    const int64_t first = run.first * run.size;
    const int64_t positions = run.count * run.size;
    const int64_t read = tiling_.Padded(rows.axis).Window({first, first + positions}).end;
    const int64_t removed = ConvTiling::Removed(rows.axis);
    const auto wanted = [](const float* data, const Range& all, const Range& some, int64_t width) {
      const Range inside = some.Within(all.begin, all.end);
      if (inside.size() <= 0) return PlanesArgs::Wanted();
      return PlanesArgs::Wanted{data + (inside.begin - all.begin) * width, inside.size() * width};
    };
    return {wanted(rows.x, rows.inputs, {read, read + positions * tiling_.inner.stride},
                   conv_.shape().inputs),
            wanted(rows.y, rows.outputs,
                   {first * tiling_.rows_per_position - removed,
                    (first + positions) * tiling_.rows_per_position - removed},
                   blocking_.fused_width)};
  }

  // The share of `all` to prefetch while `count` strips, from `strip` on, are multiplied.
  PlanesArgs::Wanted Part(const PlanesArgs::Wanted& all, int64_t strip, int64_t count) const {
    const int64_t each = all.floats / conv_.packed().strips;
    return {all.from + each * strip, each * count};
  }

  // Multiplies the planes by some strips of the weights, and transforms the sums into rows of y.
  // `product` says which of the tiling's `parts` the strips belong to.
  void Multiply(const BlockParts& parts, int64_t product, const Range& strips, const float* planes,
                float* scratch) const {
    float* const sums = scratch + blocking_.pair_scratch;
    const PackedConv& packed = conv_.packed();
    const BlockPart& last = parts.back();
    const auto [wanted_x, wanted_y] = WantedAfter(*last.piece, last.run);
    for (int64_t strip = strips.begin, count = 0; strip < strips.end; strip += count) {
      // Chunks are made as even as possible, because a strip left on its own would be limited by
      // its loads.
      const int64_t left = strips.end - strip;
      count = CeilDiv(left, CeilDiv(left, blocking_.chunk));
      const int64_t index = product * packed.strips + strip;
      gemm_.multiply_planes(
          {.weights = packed.weights.as<float>() + index * packed.strip_floats,
           .strip_floats = packed.strip_floats,
           .strips = count,
           .real_planes = tiling_.planes - 2 * tiling_.pairs,
           .pairs = tiling_.pairs,
           .depth = tiling_.depth,
           .rows = last.slot + last.run.count,
           .x = planes,
           .x_plane = blocking_.input_plane,
           .sums = sums,
           .sums_plane = blocking_.output_plane,
           .pitch = blocking_.pitch,
           .scratch = scratch,
           .wanted = {Part(wanted_x, strip, count), Part(wanted_y, strip, count)}});
      for (const auto& [piece, rows, tiles, run, slot] : parts) {
        const int64_t first_row = rows.outputs.begin + ConvTiling::Removed(rows.axis);
        kernels_.transform_output[static_cast<int>(tiling_.scheme)](
            {.planes = sums + slot * kStrip,
             .strides = {blocking_.output_plane, blocking_.pitch},
             .tiles = run,
             .columns = std::min(count * kStrip, tiling_.columns - strip * kStrip),
             .bias = packed.bias.as<float>() + index * kStrip,
             .y = rows.y,
             .y_stride = tiling_.rows_per_position * Outputs(),
             .offset = product * tiling_.columns + strip * kStrip - first_row * Outputs(),
             .floats = rows.outputs.size() * Outputs(),
             .residuals = {rows.residuals[0], rows.residuals[1]},
             .divisor = fusion_.divisor,
             .factor = fusion_.factor});
      }
    }
  }

  // Applies the activation, the gate or the scale, and then the residual, to some of a block's
  // rows.
  void RunEpilogue(const BlockPart& part, const Range& some) const {
    const ConvRows& all = *part.piece;
    const int64_t width = blocking_.fused_width;
    const int64_t first = (part.rows.outputs.begin - all.outputs.begin + some.begin) * width;
    float* const sums = part.rows.y + some.begin * Outputs();
    const float* const residual = all.residuals[0];
    FinishArgs args = {
        .sums = sums,
        .sums_stride = Outputs(),
        .rows = some.size(),
        .columns = width,
        .activation = fusion_.activation,
        .scale = fusion_.scale,
        .residual = {DType::kF32, residual == nullptr ? nullptr : residual + first, width},
        .out = {DType::kF32, all.y + first, width}};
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
      // Treated as one long row, narrow rows still fill the vectors.
      args.columns *= std::exchange(args.rows, 1);
    }
    values_.finish(args);
  }

  const Conv& conv_;
  const ConvTiling& tiling_;
  const ConvFusion& fusion_;
  ThreadPool& pool_;
  const ConvKernels& kernels_;
  const GemmKernels& gemm_;
  const ValueKernels& values_;
  const ConvBlocking blocking_;
};

}  // namespace

absl::Status Conv::ApplyTo(absl::Span<const ConvRows> signals, const ConvFusion& fusion,
                           ThreadPool& pool, Supervisor* supervisor) const {
  if (std::ranges::none_of(signals, [](const ConvRows& rows) { return rows.outputs.size() > 0; }))
    return absl::OkStatus();
  return ConvProduct(*this, signals, fusion, pool).Run(supervisor);
}

Cost Conv::CostOf(const ConvRows& rows, const ConvFusion& fusion) const {
  if (rows.outputs.size() <= 0) return {};
  const ConvBlocking blocking(*this, {rows}, fusion, 1);
  return {.output_bytes = SaturatingProduct({rows.outputs.size(), shape_.outputs, sizeof(float)}),
          .scratch_bytes = CarvedBytes<ConvMemory>(tiling_, blocking),
          .multiply_adds = SaturatingProduct({blocking.tiles, TileWork(*this)})};
}

}  // namespace lanewise
