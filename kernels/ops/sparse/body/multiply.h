// The two kernels that multiply a band of weights: by a panel of rows of x, and by a single row.
#pragma once

#include "kernels/ops/sparse/kernel_table.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

// The vectors that hold a panel's rows. With this many, the sums of four rows of weights fit in
// registers, and a tile of the panel fits in the L1 cache.
inline constexpr int kPanelVectors = Least(kMostPanelRows / kLanes, kRegisters > 16 ? 4 : 3);
inline constexpr int64_t kRoundsAhead = 2048;  // How far ahead rounds are prefetched, in bytes.

template <int kVectors>
LANEWISE_HOT_LOOP void MultiplyBandOf(const BandArgs& args) {
  constexpr int kRows = 8 * kVectors <= kRegisters / 2 ? 8 : 4;
  constexpr int64_t kBlockBytes = int64_t{kVectors} * kVectorBytes;
  const BlockRound* rounds = args.rounds;
  const BlockGroup* const end = args.groups + args.group_count;
  for (const BlockGroup* group = args.groups; group != end; rounds += group->rounds[0], ++group) {
    const uint8_t* const x = args.x + group->tile * kTileBlocks * kBlockBytes;
    // A group takes several sweeps, and each one prefetches its share of the rounds that follow.
    int64_t ahead = group->rounds[0] * sizeof(BlockRound) + kRoundsAhead / 4;
#pragma GCC unroll 1
    for (int first = 0; first < kGroupRows; first += kRows) {
      if (group->tile > 0 && group->rounds[first / 4] == 0) break;
      I32 sums[kRows][kVectors];
      Unroll<kRows>([&](auto r) { Unroll<kVectors>([&](auto v) { sums[r][v] = ZeroI32(); }); });
      const BlockRound* const last = rounds + group->rounds[first / 4];
      for (const BlockRound* round = rounds; round != last; ++round) {
        PrefetchToL2(rounds, ahead);
        ahead += sizeof(BlockRound) * kRows / kGroupRows;
        Unroll<kRows / 4>([&](auto four) {
          uint32_t blocks = 0;  // One load fetches the block numbers of four rows.
          __builtin_memcpy(&blocks, round->blocks + first + 4 * four, sizeof(blocks));
          const Quads weights = LoadQuads(round->weights[first + 4 * four]);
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
  const BlockRound* round = args.rounds;
  int32_t* const out = args.sums;
  const BlockGroup* const end = args.groups + args.group_count;
  for (const BlockGroup* group = args.groups; group != end; ++group) {
    const QuadTable<kBlocks> x(args.x + group->tile * kTileBlocks * kBlockColumns);
    I32 sums[kParts];
    Unroll<kParts>([&](auto part) { sums[part] = ZeroI32(); });
    for (const BlockRound* const last = round + group->rounds[0]; round != last; ++round) {
      PrefetchToL1(round, kRoundsAhead);
      PrefetchToL1(round, kRoundsAhead + 40);
      Unroll<kParts>([&](auto part) {
        sums[part] = DotLanes(sums[part], x.Pick(round->blocks + part * kLanes),
                              LoadBytes(round->weights[part * kLanes]));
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
