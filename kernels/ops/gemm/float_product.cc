// A block of rows is packed as f32, a slice of k at a time, and stays in the L2 cache. Groups of
// strips stream past it, and each is fetched from memory while the one before it is multiplied.
#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/ops/gemm/product.h"
#include "kernels/runtime/scratch.h"
#include "kernels/runtime/slices.h"

namespace lanewise {
namespace {

// The deepest k that is not sliced, and the floats of x in a block.
constexpr int64_t kMostDepth = 1024;
constexpr int64_t kBlockFloats = int64_t{104} << 10;
// Slices leave room in the cache for their unfinished sums.
constexpr int64_t kLeastSliceDepth = 512;
constexpr int64_t kSliceFloats = int64_t{64} << 10;
constexpr int64_t kChunkFloats = int64_t{132} << 10;
// A lone tile reads no weight twice, so only its scratch memory limits its slices.
constexpr int64_t kMostLoneDepth = int64_t{1} << 15;

int64_t TileRows(int64_t rows, int64_t strips, const GemmKernels& kernels) {
  const int most = kernels.tile_rows;
  const int group = kernels.strips_for[most];
  if (rows <= most) return rows;
  // A last tile of one or two rows would wait on its few sums, so rows are shared out evenly.
  const int64_t even = CeilDiv(rows, CeilDiv(rows, most));
  if (even < most && kernels.strips_for[even] == group) return even;
  if (strips % group == 0 || strips > 3 * group) return most;
  // If the strips are few, a ragged last group is much of the work. A lower, wider tile may hold as
  // many sums and leave none.
  for (int fewer = most - 1; 2 * fewer > most; --fewer) {
    const int wider = kernels.strips_for[fewer];
    if (strips % wider == 0 && fewer * wider >= most * group) return fewer;
  }
  return most;
}

struct Blocking {
  Blocking(const GemmProduct& product, int threads) {
    const int64_t depth = product.packed.depth();
    const int64_t rows = std::max<int64_t>(product.rows, 1);
    tile_rows = TileRows(rows, product.packed.strips(), product.kernels);
    const int64_t deepest = rows == tile_rows ? kMostLoneDepth
                            : depth <= kMostDepth
                                ? depth
                                : std::clamp(kSliceFloats / rows, kLeastSliceDepth, kMostDepth);
    sliced = depth > deepest;
    slice_depth = RoundUp(CeilDiv(depth, CeilDiv(depth, deepest)), kStrip);
    const int64_t most =
        std::clamp<int64_t>((sliced ? kSliceFloats : kBlockFloats) / slice_depth, tile_rows, 256);
    int64_t blocks = CeilDiv(rows, most);
    // Each thread takes its own rows and reads all the weights, unless the weights are much larger
    // than x.
    if (blocks >= threads || 2 * rows >= product.packed.outputs) blocks = RoundUp(blocks, threads);
    block_rows = RoundUp(CeilDiv(rows, blocks), tile_rows);
    group = product.kernels.strips_for[tile_rows];
    const int64_t strips = product.packed.strips();
    const int64_t chunks = sliced ? CeilDiv(strips * kStrip * block_rows, kChunkFloats) : 1;
    chunk = RoundUp(CeilDiv(strips, chunks), group);
  }

  int64_t x_floats() const { return block_rows * slice_depth; }
  int64_t bytes() const {
    return (x_floats() + (sliced ? block_rows * chunk * kStrip : 0)) * sizeof(float);
  }

  bool sliced;
  int64_t slice_depth;
  int64_t tile_rows;
  int64_t block_rows;
  int64_t group;  // Strips in a tile.
  int64_t chunk;  // Strips that go through every slice before the next ones start.
};

class RowBlock {
 public:
  RowBlock(const GemmProduct& product, const Blocking& blocking, int64_t first_row, float* memory)
      : product_(product),
        packed_(product.packed),
        blocking_(blocking),
        first_row_(first_row),
        rows_(std::min(blocking.block_rows, product.rows - first_row)),
        tiles_(CeilDiv(rows_, blocking.tile_rows)),
        x_(memory),
        kept_sums_(memory + blocking.x_floats()) {}

  void Run(ThreadPool& pool) const {
    for (int64_t first = 0; first < packed_.strips(); first += blocking_.chunk) {
      const int64_t last = std::min(first + blocking_.chunk, packed_.strips());
      for (int64_t k = 0; k < packed_.depth(); k += blocking_.slice_depth) {
        Pack(k, pool);
        const int64_t group = blocking_.group;
        pool.ParallelForRanges(CeilDiv(last - first, group), product_.Grain(rows_, group),
                               [&](int64_t begin, int64_t end) {
                                 RunStrips(first + begin * group,
                                           std::min(first + end * group, last), k);
                               });
      }
    }
  }

 private:
  int RowsIn(int64_t tile) const {
    return std::min(blocking_.tile_rows, rows_ - tile * blocking_.tile_rows);
  }
  int64_t RowOf(int64_t tile) const { return first_row_ + tile * blocking_.tile_rows; }
  float* TileX(int64_t tile) const {
    return x_ + tile * blocking_.tile_rows * blocking_.slice_depth;
  }

  void Pack(int64_t k, ThreadPool& pool) const {
    const int64_t columns = std::min(blocking_.slice_depth, packed_.inputs - k);
    const int64_t grain = CeilDiv(1 << 15, blocking_.tile_rows * columns);
    pool.ParallelForRanges(tiles_, grain, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        product_.kernels.pack_rows(Skip(product_.x, RowOf(tile) * packed_.inputs + k), RowsIn(tile),
                                   columns, TileX(tile));
      }
    });
  }

  void RunStrips(int64_t begin, int64_t end, int64_t k) const {
    alignas(kCacheLine) float sums[kMostTileRows * kMostTileStrips * kStrip];
    for (int64_t strip = begin, strips = 0; strip < end; strip += strips) {
      // A tile of one strip would be limited by its loads, so the last two groups share their
      // strips evenly.
      const int64_t left = end - strip;
      strips =
          left == blocking_.group + 1 && tiles_ > 1 ? left / 2 : std::min(blocking_.group, left);
      RunGroup(strip, strips, k,
               blocking_.sliced ? kept_sums_ + strip % blocking_.chunk * kStrip * rows_ : sums);
    }
  }

  bool IsPlain(int64_t end_strip) const {
    const ValuesIn& residual = product_.residual;
    return product_.activation == Activation::kNone && packed_.scale == nullptr &&
           product_.y.dtype == DType::kF32 && end_strip * kStrip <= packed_.outputs &&
           (residual.data == nullptr || residual.dtype == DType::kF32);
  }

  // Memory is fastest with several streams. A lone wide tile has those in its own strips, and looks
  // a little ahead in each. Otherwise the tiles share out the next group, in as many streams as
  // each of them must request lines.
  WeightRequests RequestsFor(int64_t strips, int64_t depth) const {
    const int64_t bytes_for_k = kStrip * DTypeSize(packed_.dtype);
    const int64_t share = CeilDiv(4 * bytes_for_k, tiles_);
    const int lines = share > 2 * kCacheLine ? 4 : share > kCacheLine ? 2 : 1;
    if (tiles_ == 1 && (strips > 2 || depth > 4 * kMostDepth))
      return {.lines = lines, .apart = kCacheLine, .ahead = 384, .advance = share};
    return {.lines = lines,
            .apart = depth * bytes_for_k / lines,
            .ahead = strips * packed_.strip_bytes,
            .advance = CeilDiv(share, lines)};
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): written through `args`.
  void RunGroup(int64_t strip, int64_t strips, int64_t k, float* sums) const {
    const int64_t step_bytes = kStrip * DTypeSize(packed_.dtype);
    TileArgs args = {.dtype = packed_.dtype,
                     .weights = packed_.values + strip * packed_.strip_bytes + k * step_bytes,
                     .strip_bytes = packed_.strip_bytes,
                     .strips = static_cast<int>(strips),
                     .depth = std::min(blocking_.slice_depth, packed_.depth() - k),
                     .bias = k == 0 ? &packed_.bias[strip * kStrip] : nullptr,
                     .sums = sums};
    args.requests = RequestsFor(strips, args.depth);
    const bool last_slice = k + args.depth == packed_.depth();
    args.writes_y = last_slice && IsPlain(strip + strips);
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      args.rows = RowsIn(tile);
      args.x = TileX(tile);
      if (last_slice) {
        const int64_t first = RowOf(tile) * product_.y.stride + strip * kStrip;
        args.y = Skip(product_.y, first);
        args.residual = Skip(product_.residual, first);
      }
      product_.kernels.multiply(args);
      if (last_slice && !args.writes_y)
        product_.Finish(args.sums, RowOf(tile), args.rows, strip, strips);
      args.requests.ahead += args.requests.advance * args.depth / 4;
      if (blocking_.sliced) args.sums += args.rows * strips * kStrip;
    }
  }

  const GemmProduct& product_;
  const StripsView& packed_;
  const Blocking& blocking_;
  int64_t first_row_;
  int64_t rows_;
  int64_t tiles_;
  float* x_;
  float* kept_sums_;
};

}  // namespace

int64_t FloatScratchBytes(const GemmProduct& product) { return Blocking(product, 1).bytes(); }

absl::Status RunFloatProduct(const GemmProduct& product, ThreadPool& pool) {
  const Blocking blocking(product, pool.threads());
  const int64_t blocks = CeilDiv(product.rows, blocking.block_rows);
  const int64_t grain = product.Grain(blocking.block_rows, product.packed.strips());
  return RunInSlices({blocks, grain, product.WorkFor(blocking.block_rows)}, pool,
                     product.supervisor, [&](int64_t begin, int64_t end) {
                       LANEWISE_ASSIGN_OR_RETURN(const Scratch scratch,
                                                 Scratch::Borrow(blocking.bytes()));
                       for (int64_t i = begin; i < end; ++i) {
                         RowBlock(product, blocking, i * blocking.block_rows,
                                  reinterpret_cast<float*>(scratch.data()))
                             .Run(pool);
                       }
                       return absl::OkStatus();
                     });
}

}  // namespace lanewise
