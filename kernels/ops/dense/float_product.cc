// A block of rows is packed as f32 and stays in the L2 cache. Groups of strips stream past it, and
// each is fetched from memory while the one before it is multiplied.
#include <algorithm>

#include "kernels/base/status_macros.h"
#include "kernels/ops/dense/product.h"
#include "kernels/runtime/scratch.h"

namespace lanewise {
namespace {

constexpr int64_t kBlockFloats = int64_t{104} << 10;  // Of x, for one slice of k.
constexpr int64_t kMostSliceDepth = 1024;
constexpr int64_t kMostPackedFloats = int64_t{1} << 22;  // Of x, for all slices.
// If k is sliced, the unfinished sums of this many strips are kept.
constexpr int64_t kChunkStrips = 48;

struct Blocking {
  explicit Blocking(const DenseProduct& product) {
    const int64_t depth = product.packed.depth();
    const int64_t slices = CeilDiv(depth, kMostSliceDepth);
    slice_depth = RoundUp(CeilDiv(depth, slices), kStrip);
    const int64_t most = std::clamp<int64_t>(
        std::min(kBlockFloats / slice_depth, kMostPackedFloats / depth), 1, 256);
    const int64_t rows = std::max<int64_t>(product.rows, 1);
    tile_rows = std::min({rows, most, int64_t{product.kernels.tile_rows}});
    block_rows = RoundUp(CeilDiv(rows, CeilDiv(rows, most)), tile_rows);
    group = product.kernels.strips_for[tile_rows];
    if (block_rows == tile_rows) slice_depth = depth;  // No weight is read twice.
    x_floats = block_rows * depth;
    sum_floats = kStrip * (slice_depth < depth ? block_rows * kChunkStrips : tile_rows * group);
  }

  int64_t slice_depth;
  int64_t tile_rows;
  int64_t block_rows;
  int64_t group;  // Strips in a tile.
  int64_t x_floats;
  int64_t sum_floats;
};

class Block {
 public:
  Block(const DenseProduct& product, const Blocking& blocking, int64_t first_row, float* x)
      : product_(product),
        packed_(product.packed),
        blocking_(blocking),
        first_row_(first_row),
        rows_(std::min(blocking.block_rows, product.rows - first_row)),
        tiles_(CeilDiv(rows_, blocking.tile_rows)),
        x_(x) {}

  absl::Status Run(ThreadPool& pool) const {
    const int64_t pack_grain = CeilDiv(1 << 15, blocking_.tile_rows * packed_.depth());
    pool.ParallelForRanges(tiles_, pack_grain, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) PackTile(tile);
    });
    const int64_t group = blocking_.group;
    const int64_t groups = CeilDiv(packed_.strips(), group);
    return pool.TryForRanges(groups, product_.Grain(rows_, group), [&](int64_t begin, int64_t end) {
      LANEWISE_ASSIGN_OR_RETURN(const Scratch sums,
                                Scratch::Borrow(blocking_.sum_floats * sizeof(float)));
      const int64_t last = std::min(end * group, packed_.strips());
      const int64_t chunk = kChunkStrips / group * group;
      for (int64_t strip = begin * group; strip < last; strip += chunk) {
        RunChunk(strip, std::min(strip + chunk, last), reinterpret_cast<float*>(sums.data()));
      }
      return absl::OkStatus();
    });
  }

 private:
  int RowsIn(int64_t tile) const {
    return std::min(blocking_.tile_rows, rows_ - tile * blocking_.tile_rows);
  }
  float* TileX(int64_t tile) const { return x_ + tile * blocking_.tile_rows * packed_.depth(); }

  void PackTile(int64_t tile) const {
    const int64_t rows = RowsIn(tile);
    const int64_t chunks = packed_.inputs / kStrip;
    const ValuesIn from =
        Skip(product_.x, (first_row_ + tile * blocking_.tile_rows) * packed_.inputs);
    for (int64_t row = 0; row < rows; ++row) {
      product_.values.copy({from.dtype, Skip(from, row * from.stride).data, kStrip}, chunks, kStrip,
                           {DType::kF32, TileX(tile) + row * kStrip, rows * kStrip});
    }
    if (packed_.inputs % kStrip == 0) return;
    float* const last = TileX(tile) + chunks * rows * kStrip;
    std::fill_n(last, rows * kStrip, 0.0F);
    product_.values.copy(Skip(from, chunks * kStrip), rows, packed_.inputs % kStrip,
                         {DType::kF32, last, kStrip});
  }

  void RunChunk(int64_t begin, int64_t end, float* sums) const {
    const bool sliced = blocking_.slice_depth < packed_.depth();
    for (int64_t k = 0; k < packed_.depth(); k += blocking_.slice_depth) {
      for (int64_t strip = begin; strip < end; strip += blocking_.group) {
        RunGroup(strip, std::min(blocking_.group, end - strip), k,
                 sliced ? sums + (strip - begin) * kStrip * rows_ : sums, sliced);
      }
    }
  }

  // Requests a tile's part of y and of the residual, which arrive while it is multiplied.
  void Prefetch(int64_t row, int64_t rows, int64_t strip, int64_t strips) const {
    const int64_t columns = std::min(strips * kStrip, packed_.outputs - strip * kStrip);
    for (const ValuesIn& values :
         {ValuesIn{product_.y.dtype, product_.y.data}, product_.residual}) {
      if (values.data == nullptr) continue;
      const int64_t size = DTypeSize(values.dtype);
      for (int64_t i = row; i < row + rows; ++i) {
        const char* line =
            static_cast<const char*>(values.data) + (i * packed_.outputs + strip * kStrip) * size;
        for (int64_t at = 0; at < columns * size; at += kCacheLine)
          __builtin_prefetch(line + at, 0, 2);
        __builtin_prefetch(line + columns * size - 1, 0, 2);
      }
    }
    asm volatile("");  // Or g++ finds that this function has no effect.
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): written through `args`.
  void RunGroup(int64_t strip, int64_t strips, int64_t k, float* sums, bool sliced) const {
    const int64_t step_bytes = kStrip * DTypeSize(packed_.dtype);
    TileArgs args = {
        .dtype = packed_.dtype,
        .weights = packed_.values.as<char>() + strip * packed_.strip_bytes + k * step_bytes,
        .strip_bytes = packed_.strip_bytes,
        .strips = static_cast<int>(strips),
        .depth = std::min(blocking_.slice_depth, packed_.depth() - k),
        .bias = k == 0 ? &packed_.bias[strip * kStrip] : nullptr,
        .sums = sums,
        // A lone tile looks ahead in its own strips. Several share out the next group.
        .ahead = tiles_ == 1 ? 1024 : strips * packed_.strip_bytes,
        .advance = CeilDiv(2 * step_bytes, tiles_)};
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      args.rows = RowsIn(tile);
      args.x = TileX(tile) + k * args.rows;
      const int64_t row = first_row_ + tile * blocking_.tile_rows;
      const bool last_slice = k + args.depth == packed_.depth();
      if (last_slice) Prefetch(row, args.rows, strip, strips);
      product_.kernels.multiply(args);
      if (last_slice) product_.Finish(args.sums, row, args.rows, strip, strips);
      args.ahead += args.advance * args.depth / 2;
      if (sliced) args.sums += args.rows * strips * kStrip;
    }
  }

  const DenseProduct& product_;
  const PackedDense& packed_;
  const Blocking& blocking_;
  int64_t first_row_;
  int64_t rows_;
  int64_t tiles_;
  float* x_;
};

}  // namespace

int64_t FloatScratchBytes(const DenseProduct& product) {
  const Blocking blocking(product);
  return (blocking.x_floats + blocking.sum_floats) * sizeof(float);
}

absl::Status RunFloatProduct(const DenseProduct& product, ThreadPool& pool) {
  const Blocking blocking(product);
  const int64_t blocks = CeilDiv(product.rows, blocking.block_rows);
  const int64_t grain = product.Grain(blocking.block_rows, product.packed.strips());
  return pool.TryForRanges(blocks, grain, [&](int64_t begin, int64_t end) {
    LANEWISE_ASSIGN_OR_RETURN(const Scratch x, Scratch::Borrow(blocking.x_floats * sizeof(float)));
    for (int64_t i = begin; i < end; ++i) {
      const Block block(product, blocking, i * blocking.block_rows,
                        reinterpret_cast<float*>(x.data()));
      LANEWISE_RETURN_IF_ERROR(block.Run(pool));
    }
    return absl::OkStatus();
  });
}

}  // namespace lanewise
