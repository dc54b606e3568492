#include "kernels/ops/sparse/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/gemm/packing.h"
#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

constexpr int64_t kWorkPerRow = 8;  // Writing an output takes about as long as this many blocks.

// Whether the products of two weights with x, which is at most 255, could add up beyond int16.
bool Overflows(int a, int b) {
  return std::max(a, 0) + std::max(b, 0) > 128 || std::min(a, 0) + std::min(b, 0) < -128;
}

// One band's blocks in one tile, by row.
using TileRows = std::vector<std::vector<WeightBlock>>;

bool NeedsSplit(const WeightBlock& block) {
  const auto [a, b, c, d] = block.weights;
  return Overflows(a, b) || Overflows(c, d);
}

void AddBlock(const WeightBlock& block, bool narrow_pairs, std::vector<WeightBlock>& row) {
  const auto [a, b, c, d] = block.weights;
  if (narrow_pairs && NeedsSplit(block)) {
    row.push_back({block.column, {a, 0, c, 0}});
    row.push_back({block.column, {0, b, 0, d}});
  } else {
    row.push_back(block);
  }
}

void AddGroups(int32_t tile, const TileRows& rows, std::vector<BlockGroup>& groups,
               std::vector<BlockRound>& rounds) {
  std::vector<uint8_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return rows[a].size() > rows[b].size(); });
  for (size_t first = 0; first < order.size() && (tile == 0 || !rows[order[first]].empty());
       first += kGroupRows) {
    BlockGroup& group = groups.emplace_back(BlockGroup{.tile = tile});
    const size_t start = rounds.size();
    rounds.resize(start + rows[order[first]].size());
    for (int lane = 0; lane < kGroupRows; ++lane) {
      group.rows[lane] = order[first + lane];
      const std::vector<WeightBlock>& row = rows[group.rows[lane]];
      if (lane % 4 == 0) group.rounds[lane / 4] = row.size();
      for (size_t i = 0; i < row.size(); ++i) {
        std::memcpy(rounds[start + i].weights[lane], row[i].weights.data(), kBlockColumns);
        rounds[start + i].blocks[lane] = row[i].column % kTileBlocks;
      }
    }
  }
}

// More rows sort better, but long rows need shorter bands to give every thread some.
int64_t BandEnd(const SparseRows& rows, int64_t first) {
  constexpr int64_t kMostRowsTimesBlocks = int64_t{1} << 21;
  for (int64_t count = 64;; count += 64) {
    const int64_t end = std::min(first + count, rows.rows);
    if (end == rows.rows || count == kMostBandRows ||
        count * (rows.starts[end] - rows.starts[first]) >= kMostRowsTimesBlocks) {
      return end;
    }
  }
}

absl::Status PackBlocks(const SparseRows& rows, bool narrow_pairs, PackedSparse& packed) {
  std::vector<BlockRound> rounds;
  for (int64_t first = 0, end = 0; first < rows.rows; first = end) {
    end = BandEnd(rows, first);
    // Each row waits here under the tile of its next block, so that empty tiles are never visited.
    std::multimap<int32_t, std::pair<int64_t, const WeightBlock*>> waiting;
    const auto wait = [&](int64_t row, const WeightBlock* block) {
      if (block != rows.Row(row).end())
        waiting.emplace(block->column / kTileBlocks, std::pair(row, block));
    };
    for (int64_t row = first; row < end; ++row) wait(row, rows.Row(row).begin());
    for (int32_t tile = 0;; tile = waiting.begin()->first) {
      TileRows in_tile(RoundUp(end - first, kGroupRows));
      while (!waiting.empty() && waiting.begin()->first == tile) {
        auto [row, block] = waiting.extract(waiting.begin()).mapped();
        for (; block != rows.Row(row).end() && block->column / kTileBlocks == tile; ++block) {
          AddBlock(*block, narrow_pairs, in_tile[row - first]);
        }
        wait(row, block);
      }
      const int64_t before = std::ssize(rounds);
      AddGroups(tile, in_tile, packed.groups, rounds);
      LANEWISE_RETURN_IF_ERROR(
          ScopedMemoryMeter::Charge((std::ssize(rounds) - before) * 2 * sizeof(BlockRound)));
      if (waiting.empty()) break;
    }
    packed.bands.push_back({end, std::ssize(packed.groups), std::ssize(rounds),
                            std::ssize(rounds) * kGroupRows + end * kWorkPerRow});
  }
  LANEWISE_ASSIGN_OR_RETURN(packed.values,
                            AlignedBuffer::Allocate(std::ssize(rounds) * sizeof(BlockRound)));
  std::copy(rounds.begin(), rounds.end(), packed.values.as<BlockRound>());
  return absl::OkStatus();
}

absl::Status PackStrips(const SparseRows& rows, int offset, PackedSparse& packed) {
  const int64_t strip_bytes = packed.depth() * kStrip;
  LANEWISE_ASSIGN_OR_RETURN(packed.values,
                            AlignedBuffer::Allocate(CeilDiv(rows.rows, kStrip) * strip_bytes));
  auto* const strips = packed.values.as<uint8_t>();
  std::fill_n(strips, packed.values.size(), offset);
  for (int64_t row = 0; row < rows.rows; ++row) {
    for (const WeightBlock& block : rows.Row(row)) {
      uint8_t* to = strips + row / kStrip * strip_bytes +
                    (block.column * kStrip + row % kStrip) * kBlockColumns;
      for (const int8_t weight : block.weights) *to++ = weight + offset;
    }
    if ((row + 1) % (kMostBandRows / 2) == 0 || row + 1 == rows.rows) {
      // The dense kernel takes half as long for a block as the sparse one.
      packed.bands.push_back(
          {.row = row + 1, .work = (row + 1) * (packed.depth() / kBlockColumns / 2 + kWorkPerRow)});
    }
  }
  return absl::OkStatus();
}

bool DenseIsExact(const SparseRows& rows, const SparseKernels& kernels) {
  const auto has_lowest = [](const WeightBlock& block) {
    return std::count(block.weights.begin(), block.weights.end(), -128) > 0;
  };
  return rows.columns <= PackedMatrix::kMaxInt8Inputs &&
         !(kernels.dense_lacks_lowest &&
           std::any_of(rows.blocks.begin(), rows.blocks.end(), has_lowest));
}

absl::Status KeepRowValues(const SparseWeights& weights, SparseRows& rows, PackedSparse& packed) {
  const int64_t padded = RoundUp(rows.rows, kGroupRows);
  LANEWISE_ASSIGN_OR_RETURN(packed.bias,
                            InContext("bias", PerOutput(weights.bias, rows.rows, padded)));
  packed.has_bias = weights.bias.has_value();
  packed.row_sums = std::move(rows.sums);
  packed.row_sums.resize(padded);
  packed.scales = std::move(rows.scales);
  if (packed.scales.empty()) return absl::OkStatus();
  packed.scales.resize(padded, float{packed.scales[0]});
  packed.least_scale = *std::min_element(packed.scales.begin(), packed.scales.end());
  packed.most_scale = *std::max_element(packed.scales.begin(), packed.scales.end());
  for (int64_t i = 0; i < rows.rows; ++i) {
    packed.most_bias_per_scale =
        std::max(packed.most_bias_per_scale, std::abs(double{packed.bias[i]} / packed.scales[i]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PackedSparse> PackedSparse::From(const SparseWeights& weights, Isa isa,
                                                std::optional<SparseKernel> wanted) {
  const SparseKernels& kernels = SparseKernelsFor(isa);
  LANEWISE_ASSIGN_OR_RETURN(SparseRows rows, SparseRows::From(weights));
  PackedSparse packed = {.outputs = rows.rows, .inputs = rows.columns, .bands = {Band{}}};
  LANEWISE_RETURN_IF_ERROR(KeepRowValues(weights, rows, packed));
  const auto share = [&](int64_t blocks) {
    return static_cast<double>(blocks) /
           static_cast<double>(rows.rows * CeilDiv(rows.columns, kBlockColumns));
  };
  packed.density = share(std::ssize(rows.blocks));
  const int64_t split =
      kernels.narrow_pairs ? std::count_if(rows.blocks.begin(), rows.blocks.end(), NeedsSplit) : 0;
  const bool dense =
      wanted ? wanted == SparseKernel::kDense : packed.density + share(split) >= kernels.dense_from;
  packed.kernel =
      dense && DenseIsExact(rows, kernels) ? SparseKernel::kDense : SparseKernel::kSparse;
  LANEWISE_RETURN_IF_ERROR(packed.kernel == SparseKernel::kDense
                               ? PackStrips(rows, GemmKernelsFor(isa).weight_offset, packed)
                               : PackBlocks(rows, kernels.narrow_pairs, packed));
  return packed;
}

int64_t PackedSparse::bytes() const {
  return values.size() + groups.size() * sizeof(BlockGroup) +
         (row_sums.size() + scales.size() + bias.size()) * sizeof(float);
}

}  // namespace lanewise
