// The float product for many small planes. Nothing but the multiplies is left in the loops, because
// a plane's depth may be only 32.
#pragma once

#include "kernels/ops/gemm/body/multiply.h"
#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

// The most strips in a register tile. With narrow vectors, one strip already fills the registers.
inline constexpr int kWidestTile = kParts == 1 ? PlanesArgs::kTileStrips : 1;
inline constexpr int kTallestTile = 12;

// Spreads the requests for PlanesArgs::wanted over a number of register tiles.
class Requests {
 public:
  Requests(const PlanesArgs& args, int64_t tiles) {
    Unroll<2>([&](auto i) {
      streams_[i] = {args.wanted[i].from, 0, (args.wanted[i].floats * 4 + tiles - 1) / tiles, 0};
    });
  }

  LANEWISE_INLINE void ForOneTile() {
    Unroll<2>([&](auto i) {
      Stream& stream = streams_[i];
      for (stream.due += stream.step; stream.done < stream.due; stream.done += 64)
        PrefetchToL2(stream.from, stream.done);
    });
  }

 private:
  // In bytes.
  struct Stream {
    const float* from;
    int64_t done;
    int64_t step;
    int64_t due;
  };
  Stream streams_[2];
};

struct PlaneTile {
  const float* weights;
  const float* x;
  const float* start;  // What the sums start from, laid out as they are. Null for zeros.
  float* sums;
  // The weights that come next are requested from this many bytes past `weights`, and `advance`
  // bytes further for every four values of k.
  int64_t ahead;
  int64_t advance;
};

// Multiplies `count` tiles that lie one below another, and moves `tile` past them.
template <int kRows, int kStrips>
LANEWISE_HOT_LOOP void MultiplyPlaneTiles(const PlanesArgs& args, int64_t count, PlaneTile& tile,
                                          Requests& requests) {
  constexpr int kVectors = kStrips * kParts;
  constexpr int64_t kTurnFloats = kFactors * kStrip;  // Of a strip, in one turn of the inner loop.
  const int64_t pitch = args.pitch;
  const int64_t advance = tile.advance;
  const int64_t drift = advance - kTurnFloats * sizeof(float);
  int64_t ahead = tile.ahead;
  for (; count > 0; --count, tile.x += kRows * kStrip, tile.sums += kRows * kStrip) {
    requests.ForOneTile();
    F32 sums[kRows][kVectors];
    if (const float* from = tile.start) {
      tile.start += kRows * kStrip;
      Unroll<kStrips>([&](auto s) {
        Unroll<kRows * kParts>(
            [&](auto i) { sums[i / kParts][s * kParts + i % kParts] = Load(from + i * kLanes); });
        from = Opaque(from + pitch);
      });
    } else {
      Unroll<kRows>([&](auto r) { Unroll<kVectors>([&](auto v) { sums[r][v] = Splat(0.0F); }); });
    }
    // Each strip has a pointer that the compiler cannot see through. Otherwise it keeps an offset
    // for every load, and most of those on the stack.
    const float* weights[kStrips];
    Unroll<kStrips>([&](auto s) { weights[s] = tile.weights + s * args.strip_floats; });
    const auto request = [&](int64_t more) {
      Unroll<kStrips>([&](auto s) { PrefetchToL2(weights[s], ahead + more); });
    };
    const float* x = tile.x;
    for (const float* const end = weights[0] + args.depth * kStrip; weights[0] != end;
         x += pitch - kStrip) {
#pragma GCC unroll 1
      for (const float* const x_end = x + kStrip; x != x_end; x += kFactors, ahead += drift) {
        request(0);
        if (__builtin_expect(advance > 64, 0)) {
          request(64);
          if (advance > 128) request(128), request(192);
        }
        const float* const x_again = kVectorsPerBroadcast == 2 && kVectors == 2 ? Opaque(x) : x;
        Factors factors[kRows];
        Unroll<kRows>([&](auto r) { factors[r] = LoadFactors(x + r * kStrip); });
        Unroll<kFactors>([&](auto k) {
          const auto weights_at = [&](auto v) {
            return Load(weights[v / kParts] + k * kStrip + v % kParts * kLanes);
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
              // A value that is loaded anew for each multiply becomes part of that instruction.
              // With two vectors in a row, doing so for half of the rows evens out loads and
              // decoding.
              constexpr bool kReloads = kVectorsPerBroadcast == 2 && kVectors == 2 && r % 2 == 0;
              Unroll<kVectors>([&](auto v) {
                const Factors own =
                    kReloads && v == 1 ? LoadFactors(x_again + r * kStrip) : factors[r];
                Accumulate(w[v], At<k>(own), sums[r][v]);
              });
            });
          }
        });
        Unroll<kStrips>([&](auto s) { weights[s] = Opaque(weights[s] + kTurnFloats); });
      }
    }
    ahead += args.depth * kStrip * sizeof(float);
    float* to = tile.sums;
    Unroll<kStrips>([&](auto s) {
      Unroll<kRows * kParts>(
          [&](auto i) { Store(sums[i / kParts][s * kParts + i % kParts], to + i * kLanes); });
      to = const_cast<float*>(Opaque(to + pitch));
    });
  }
  tile.ahead = ahead;
}

// Rows are shared evenly among the register tiles, since a tile of one row would wait on its sums.
struct RowShares {
  RowShares(int64_t rows, int64_t most)
      : tiles((rows + most - 1) / most),
        low_rows(rows / tiles),
        tall_tiles(rows % tiles),
        advance((kFactors * kStrip * sizeof(float) + tiles - 1) / tiles) {}

  int64_t tiles;
  int64_t low_rows;
  int64_t tall_tiles;  // They have one more row.
  int64_t advance;
};

constexpr int MostRowsFor(int strips) { return Least(kTallestTile, kTileSums / kParts / strips); }

// One real plane, or the pair that starts at `plane`, for the strips from `first` to `end`.
template <int kStrips>
void MultiplyPlane(const PlanesArgs& args, const RowShares& shares, int64_t first, int64_t end,
                   int64_t plane, Requests& requests) {
  const int64_t matrix_floats = args.depth * kStrip;
  const int64_t matrices = args.real_planes + 3 * args.pairs;
  const float* const x = args.x + plane * args.x_plane;
  for (int64_t strip = first; strip < end; strip += kStrips) {
    // NOLINTNEXTLINE(readability-non-const-parameter): written through the tile.
    const auto multiply = [&](int64_t matrix, const float* from, const float* start, float* to) {
      // After the last matrix comes the first one of the strips that follow.
      const int64_t ahead = matrix + 1 < matrices ? matrix_floats
                            : matrices == 1
                                ? kStrips * args.strip_floats
                                : args.strips * args.strip_floats - matrix * matrix_floats;
      PlaneTile tile = {args.weights + strip * args.strip_floats + matrix * matrix_floats,
                        from,
                        start,
                        to,
                        ahead * int64_t{sizeof(float)},
                        shares.advance};
      for (int64_t taller = shares.tall_tiles > 0 ? 1 : 0; taller >= 0; --taller) {
        WithConstant<MostRowsFor(kStrips)>(shares.low_rows + taller, [&](auto rows) {
          MultiplyPlaneTiles<rows, kStrips>(
              args, taller == 1 ? shares.tall_tiles : shares.tiles - shares.tall_tiles, tile,
              requests);
        });
      }
    };
    float* const sums = args.sums + plane * args.sums_plane + strip * args.pitch;
    if (plane < args.real_planes) {
      multiply(plane, x, nullptr, sums);
      continue;
    }
    const int64_t matrix = plane + (plane - args.real_planes) / 2;
    float* const shared = args.scratch + args.depth / kStrip * args.pitch;
    multiply(matrix, args.scratch, nullptr, shared);
    multiply(matrix + 1, x + args.x_plane, shared, sums);
    multiply(matrix + 2, x, shared, sums + args.sums_plane);
  }
}

LANEWISE_HOT_LOOP inline void AddPlanes(const PlanesArgs& args, const float* a) {
  const int64_t other = args.x_plane;
  const int64_t floats = args.rows * kStrip;
  float* to = args.scratch;
  for (int64_t k = 0; k < args.depth; k += kStrip, a += args.pitch, to += args.pitch) {
    for (int64_t i = 0; i < floats; i += kStrip) {
      Unroll<kParts>([&](auto part) {
        Store(Add(Load(a + i + part * kLanes), Load(a + other + i + part * kLanes)),
              to + i + part * kLanes);
      });
    }
  }
}

inline void MultiplyPlanes(const PlanesArgs& args) {
  // Tiles are all about equally wide, since a strip on its own would be bound by loads.
  const int64_t groups = (args.strips + kWidestTile - 1) / kWidestTile;
  const int64_t narrow = args.strips / groups;
  const int64_t wide_end = args.strips % groups * (narrow + 1);
  const RowShares shares[] = {{args.rows, MostRowsFor(narrow)},
                              {args.rows, MostRowsFor(Least(narrow + 1, kWidestTile))}};
  const int64_t wide_groups = args.strips % groups;
  Requests requests(args,
                    (args.real_planes + 3 * args.pairs) *
                        ((groups - wide_groups) * shares[0].tiles + wide_groups * shares[1].tiles));
  for (int64_t plane = 0; plane < args.real_planes + 2 * args.pairs;
       plane += plane < args.real_planes ? 1 : 2) {
    if (plane >= args.real_planes) AddPlanes(args, args.x + plane * args.x_plane);
    for (int wider = wide_end > 0 ? 1 : 0; wider >= 0; --wider) {
      WithConstant<kWidestTile>(narrow + wider, [&](auto strips) {
        MultiplyPlane<strips>(args, shares[wider], wider == 1 ? 0 : wide_end,
                              wider == 1 ? wide_end : args.strips, plane, requests);
      });
    }
  }
}

}  // namespace
}  // namespace lanewise::simd
