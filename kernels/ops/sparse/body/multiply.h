// The two kernels that multiply a band of weights: by a panel of rows of x, and by a single row.
#pragma once

#include "kernels/ops/sparse/kernel_table.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

// The vectors that hold a panel's rows. With this many, the sums of four rows of weights fit in
// registers, and a tile of the panel fits in the L1 cache.
inline constexpr int kPanelVectors = Least(kMostPanelRows / kLanes, kRegisters > 16 ? 4 : 3);
inline constexpr int64_t kStepsAhead = 2048;  // How far ahead steps are prefetched, in bytes.

template <int kVectors>
LANEWISE_HOT_LOOP void MultiplyBandOf(const BandArgs& args) {
  constexpr int kRows = 8 * kVectors <= kRegisters / 2 ? 8 : 4;
  constexpr int64_t kBlockBytes = int64_t{kVectors} * kVectorBytes;
  const BlockRound* steps = args.steps;
  const BlockGroup* const end = args.groups + args.group_count;
  for (const BlockGroup* group = args.groups; group != end; steps += group->steps[0], ++group) {
    const uint8_t* const x = args.x + group->tile * kTileBlocks * kBlockBytes;
    // A group takes several passes, and each one prefetches its share of the steps that follow.
    int64_t ahead = group->steps[0] * sizeof(BlockRound) + kStepsAhead / 4;
#pragma GCC unroll 1
    for (int first = 0; first < kGroupRows; first += kRows) {
      if (group->tile > 0 && group->steps[first / 4] == 0) break;
      I32 sums[kRows][kVectors];
      Unroll<kRows>([&](auto r) { Unroll<kVectors>([&](auto v) { sums[r][v] = ZeroI32(); }); });
      const BlockRound* const last = steps + group->steps[first / 4];
      for (const BlockRound* step = steps; step != last; ++step) {
        PrefetchToL2(steps, ahead);
        ahead += sizeof(BlockRound) * kRows / kGroupRows;
        Unroll<kRows / 4>([&](auto four) {
          uint32_t blocks = 0;  // One load fetches the block numbers of four rows.
          __builtin_memcpy(&blocks, step->blocks + first + 4 * four, sizeof(blocks));
          const Quads weights = LoadQuads(step->weights[first + 4 * four]);
          Unroll<4>([&](auto i) {
            const uint8_t* const block = x + (blocks >> (8 * i) & 255) * kBlockBytes;
            const auto run = LoadByteRun<kVectors>(block);
            Unroll<kVectors>([&](auto v) {
              I32& sum = sums[4 * four + i][v];
              sum = DotQuad<i>(sum, At<v>(run), weights);
            });
          });
        });
      }
      int32_t* const base = args.sums;
      const bool adds = group->tile > 0;
      Unroll<kRows>([&](auto r) {
        int32_t* const out = base + group->rows[first + r] * int64_t{kVectors} * kLanes;
        Unroll<kVectors>([&](auto v) {
          Store(adds ? Add(sums[r][v], Load(out + v * kLanes)) : sums[r][v], out + v * kLanes);
        });
      });
    }
  }
}

inline void MultiplyBand(const BandArgs& args) {
  WithConstant<kPanelVectors>(args.vectors, [&](auto vectors) { MultiplyBandOf<vectors>(args); });
}

template <int kBlocks>
LANEWISE_HOT_LOOP void GatherBandOf(const BandArgs& args) {
  const BlockRound* step = args.steps;
  int32_t* const out = args.sums;
  const BlockGroup* const end = args.groups + args.group_count;
  for (const BlockGroup* group = args.groups; group != end; ++group) {
    const QuadTable<kBlocks> x(args.x + group->tile * kTileBlocks * kBlockColumns);
    I32 sums[kParts];
    Unroll<kParts>([&](auto part) { sums[part] = ZeroI32(); });
    for (const BlockRound* const last = step + group->steps[0]; step != last; ++step) {
      PrefetchToL1(step, kStepsAhead);
      PrefetchToL1(step, kStepsAhead + 40);
      Unroll<kParts>([&](auto part) {
        sums[part] = DotLanes(sums[part], x.Pick(step->blocks + part * kLanes),
                              LoadBytes(step->weights[part * kLanes]));
      });
    }
    int32_t values[kGroupRows];
    Unroll<kParts>([&](auto part) { Store(sums[part], values + part * kLanes); });
    if (group->tile == 0) {
      for (int i = 0; i < kGroupRows; ++i) out[group->rows[i]] = values[i];
    } else {
      for (int i = 0; i < kGroupRows; ++i) out[group->rows[i]] += values[i];
    }
  }
}

inline void GatherBand(const BandArgs& args) {
  if (args.blocks > 128) return GatherBandOf<256>(args);
  if (args.blocks > 64) return GatherBandOf<128>(args);
  args.blocks > 32 ? GatherBandOf<64>(args) : GatherBandOf<32>(args);
}

}  // namespace
}  // namespace lanewise::simd
