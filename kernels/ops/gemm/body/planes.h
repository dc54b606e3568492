// The float product for many small planes. Nothing but the multiplies is left in the loops, because
// a plane may be only 32 steps deep.
#pragma once

#include "kernels/ops/gemm/body/multiply.h"
#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

// The most strips in a register tile. With narrow vectors, one strip already fills the registers.
inline constexpr int kWidestTile = kParts == 1 ? PlanesArgs::kMostStrips : 1;
inline constexpr int kTallestTile = 12;

struct PlaneTile {
  const float* weights;
  const float* x;
  float* sums;
  // The weights that come next are requested from here, `advance` bytes for every four steps.
  const char* upcoming;
  int64_t advance;
};

// Multiplies `count` tiles that lie one below another, and moves `tile` past them.
template <int kRows, int kStrips>
LANEWISE_HOT_LOOP void MultiplyPlaneTiles(const PlanesArgs& args, int64_t count, PlaneTile& tile) {
  constexpr int kVectors = kStrips * kParts;
  const int64_t stride = args.strip_floats;
  const int64_t pitch = args.pitch;
  const int64_t advance = tile.advance;
  const float* const end = tile.weights + args.depth * kStrip;
  const char* upcoming = tile.upcoming;
  const auto request = [&](int64_t offset) {
    Unroll<kStrips>([&](auto s) { PrefetchToL2(upcoming + s * stride * sizeof(float), offset); });
  };
  for (; count > 0; --count, tile.x += kRows * kStrip, tile.sums += kRows * kStrip) {
    F32 sums[kRows][kVectors];
    Unroll<kRows>([&](auto r) { Unroll<kVectors>([&](auto v) { sums[r][v] = Splat(0.0F); }); });
    const float* x = tile.x;
    for (const float* weights = tile.weights; weights != end; x += pitch - kStrip) {
#pragma GCC unroll 1
      for (const float* const x_end = x + kStrip; x != x_end; x += kFactors) {
        request(0);
        if (advance > 64) {
          request(64);
          if (advance > 128) request(128), request(192);
        }
        upcoming += advance;
        Factors factors[kRows];
        Unroll<kRows>([&](auto r) { factors[r] = LoadFactors(x + r * kStrip); });
        Unroll<kFactors>([&](auto k) {
          const auto weights_at = [&](int v) {
            return Load(weights + k * kStrip + v / kParts * stride + v % kParts * kLanes);
          };
          if constexpr (kFactorsTakeARegister) {
            Unroll<kVectors>([&](auto v) {
              const F32 w = weights_at(v);
              Unroll<kRows>([&](auto r) { sums[r][v] = MulAdd(w, At<k>(factors[r]), sums[r][v]); });
            });
          } else {
            F32 w[kVectors];
            Unroll<kVectors>([&](auto v) { w[v] = weights_at(v); });
            Unroll<kRows>([&](auto r) {
              const auto value = At<k>(factors[r]);
              Unroll<kVectors>([&](auto v) { sums[r][v] = MulAdd(w[v], value, sums[r][v]); });
            });
          }
        });
        weights += kFactors * kStrip;
      }
    }
    float* const to = tile.sums;
    Unroll<kVectors>([&](auto v) {
      Unroll<kRows>([&](auto r) {
        Store(sums[r][v], to + v / kParts * pitch + r * kStrip + v % kParts * kLanes);
      });
    });
  }
  tile.upcoming = upcoming;
}

// The rows are shared evenly among the tiles, since a last tile of one row would wait on its sums.
template <int kStrips>
void MultiplyStrips(const PlanesArgs& args) {
  constexpr int kMostRows = Least(kTallestTile, kTileSums / kParts / kStrips);
  const int64_t tiles = (args.rows + kMostRows - 1) / kMostRows;
  const int64_t low_rows = args.rows / tiles;
  const int64_t tall_tiles = args.rows % tiles;
  const int64_t advance = (kFactors * kStrip * sizeof(float) + tiles - 1) / tiles;
  for (int64_t plane = 0; plane < args.planes; ++plane) {
    for (int strip = 0; strip < args.strips; strip += kStrips) {
      const float* first = args.weights + strip * args.strip_floats;
      const float* weights = first + plane * args.depth * kStrip;
      // After the last plane comes the first plane of the strips that follow these.
      const float* upcoming = plane + 1 < args.planes ? weights + args.depth * kStrip
                              : args.planes == 1      ? first + kStrips * args.strip_floats
                                                      : first + args.strips * args.strip_floats;
      PlaneTile tile = {weights, args.x + plane * args.x_plane,
                        args.sums + plane * args.sums_plane + strip * args.pitch,
                        reinterpret_cast<const char*>(upcoming), advance};
      const auto multiply = [&](int64_t rows, int64_t count) {
        WithConstant<kMostRows>(
            rows, [&](auto height) { MultiplyPlaneTiles<height, kStrips>(args, count, tile); });
      };
      if (tall_tiles > 0) multiply(low_rows + 1, tall_tiles);
      multiply(low_rows, tiles - tall_tiles);
    }
  }
}

inline void MultiplyPlanes(const PlanesArgs& args) {
  WithConstant<kWidestTile>(Least(args.strips, kWidestTile),
                            [&](auto strips) { MultiplyStrips<strips>(args); });
}

}  // namespace
}  // namespace lanewise::simd
