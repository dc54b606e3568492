// The float product, a register tile at a time.
#pragma once

#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/ops/shared/float_types.h"
#include "kernels/simd/operands.h"

namespace lanewise::simd {
namespace {

inline constexpr int kTileSums = kRegisters * 3 / 4;
inline constexpr int kTileRows = Least(kMostTileRows, kTileSums / kParts);

// Few rows take many strips, for independent sums and several memory streams.
constexpr int StripsFor(int rows) {
  return rows < 1 || rows > kTileRows ? 0 : Least(kMostTileStrips, kTileSums / kParts / rows);
}

// Reading all the rows together gives memory several streams.
LANEWISE_HOT_LOOP inline void PackRows(const ValuesIn& x, int rows, int64_t columns, float* tile) {
  WithFloats(x.dtype, x.data, [&, stride = x.stride](auto* from) {
    int64_t k = 0;
    for (; k + kStrip <= columns; k += kStrip) {
      for (int row = 0; row < rows; ++row, tile += kStrip) {
        Unroll<kParts>([&](auto part) {
          Store(Load(from + row * stride + k + part * kLanes), tile + part * kLanes);
        });
      }
    }
    for (int row = 0; k < columns && row < rows; ++row) {
      for (int64_t at = k; at < k + kStrip; at += kLanes, tile += kLanes) {
        Store(at < columns ? LoadSome(from + row * stride + at, Least(columns - at, kLanes))
                           : Splat(0.0F),
              tile);
      }
    }
  });
}

// Requests kStrips strips of one row of y or of the residual.
template <int kStrips, typename Values>
LANEWISE_INLINE void RequestRow(const Values& values, int64_t row, int first_strip) {
  if (values.data == nullptr) return;
  const int64_t size = values.dtype == DType::kF32 ? 4 : 2;
  const int64_t first = (row * values.stride + first_strip * kStrip) * size;
  Unroll<kStrips>([&](auto s) { PrefetchToL2(values.data, first + s * kStrip * size); });
  PrefetchToL2(values.data, first + kStrips * kStrip * size - 1);
}

// Loads the weights for the first or the second of a pair of values of k.
template <int kHalf, typename Weight>
LANEWISE_INLINE F32 LoadWeights(const Weight* pair, int part) {
  return Load(pair + kHalf * kStrip + part * kLanes);
}
template <int kHalf>
LANEWISE_INLINE F32 LoadWeights(const BF16* pair, int part) {
  return LoadFromPairs<kHalf>(pair + 2 * part * kLanes);
}

template <typename Weight, int kRows, int kStrips>
LANEWISE_HOT_LOOP void MultiplyTile(const TileArgs& args, const Weight* weights, int first_strip) {
  constexpr int kVectors = kStrips * kParts;
  const int64_t stride = args.strip_bytes / sizeof(Weight);
  const int64_t sums_stride = args.strips * kStrip;
  float* const out = args.sums + first_strip * kStrip;
  const float* const start = args.bias != nullptr ? args.bias + first_strip * kStrip : out;
  const int64_t start_stride = args.bias != nullptr ? 0 : sums_stride;
  F32 sums[kRows][kVectors];
  Unroll<kRows>([&](auto r) {
    Unroll<kVectors>([&](auto v) { sums[r][v] = Load(start + r * start_stride + v * kLanes); });
  });

  // Each strip has a pointer that the compiler cannot see through. Otherwise it keeps an offset for
  // every load, and most of those on the stack.
  const Weight* strips[kStrips];
  Unroll<kStrips>([&](auto s) { strips[s] = weights + (first_strip + s) * stride; });
  const Weight* const end = strips[0] + args.depth * kStrip;
  const float* x = args.x;
  const float* x_stream = x;
  const int lines = args.requests.lines;
  const int64_t apart = args.requests.apart;
  const int64_t drift = args.requests.advance - kFactors * kStrip * sizeof(Weight);
  int64_t ahead = args.requests.ahead;  // From each strip's pointer, which moves.
  const auto request = [&](int64_t offset) {
    Unroll<kStrips>([&](auto s) { PrefetchToL2(strips[s], offset); });
  };
  Factors factors[kRows];
  // Whichever operand is the fewer registers stays in them while the other streams past.
  const auto multiply = [&](auto k) {
    // The second of a pair loads its weights again, since no register is free to keep them.
    if constexpr (sizeof(Weight) == 2 && k % 2 == 1)
      Unroll<kStrips>([&](auto s) { strips[s] = Opaque(strips[s]); });
    const auto weights_at = [&](int v) {
      return LoadWeights<k % 2>(strips[v / kParts] + k / 2 * 2 * kStrip, v % kParts);
    };
    if constexpr (kFactorsTakeARegister) {
      Unroll<kVectors>([&](auto v) {
        const F32 w = weights_at(v);
        Unroll<kRows>([&](auto r) { sums[r][v] = MulAdd(w, At<k>(factors[r]), sums[r][v]); });
      });
    } else if constexpr (kVectors <= kRows) {
      F32 w[kVectors];
      Unroll<kVectors>([&](auto v) { w[v] = weights_at(v); });
      Unroll<kRows>([&](auto r) {
        const F32 value = Splat(x[r * kStrip + k]);
        Unroll<kVectors>([&](auto v) { Accumulate(w[v], value, sums[r][v]); });
      });
    } else {
      F32 values[kRows];
      Unroll<kRows>([&](auto r) { values[r] = Splat(x[r * kStrip + k]); });
      Unroll<kVectors>([&](auto v) {
        const F32 w = weights_at(v);
        Unroll<kRows>([&](auto r) {
          if constexpr (kRows == 1) {
            sums[r][v] = MulAdd(w, values[r], sums[r][v]);
          } else {
            Accumulate(w, values[r], sums[r][v]);
          }
        });
      });
    }
  };
  for (int row = 0; strips[0] != end; x += (kRows - 1) * kStrip, ++row) {
    if (row < kRows) {
      RequestRow<kStrips>(args.y, row, first_strip);
      RequestRow<kStrips>(args.residual, row, first_strip);
    }
#pragma GCC unroll 1
    for (const float* const x_end = x + kStrip; x != x_end; x += kFactors, ahead += drift) {
      request(ahead);
      if (lines > 1) {
        request(ahead + apart);
        if (sizeof(Weight) == 4 && lines > 2)
          request(ahead + 2 * apart), request(ahead + 3 * apart);
      }
      if constexpr (kRows == kTileRows) {
        x_stream += kFactors * kRows;
        Unroll<(kFactors * kRows + kStrip - 1) / kStrip>(
            [&](auto line) { PrefetchToL1(x_stream, 1024 + 64 * line); });
      }
      Unroll<kRows>([&](auto r) { factors[r] = LoadFactors(x + r * kStrip); });
      // Inside one more lambda, these would lead g++ to keep the sums in memory.
      static_assert(kFactors == 4);
      multiply(Constant<0>{});
      multiply(Constant<1>{});
      multiply(Constant<2>{});
      multiply(Constant<3>{});
      Unroll<kStrips>([&](auto s) { strips[s] = Opaque(strips[s] + kFactors * kStrip); });
    }
  }
  if (args.writes_y && args.residual.data != nullptr) {
    const float* residual = static_cast<const float*>(args.residual.data) + first_strip * kStrip;
    Unroll<kRows>([&](auto r) {
      Unroll<kVectors>([&](auto v) { sums[r][v] = Add(sums[r][v], Load(residual + v * kLanes)); });
      residual += args.residual.stride;
    });
  }
  float* const to = args.writes_y ? static_cast<float*>(args.y.data) + first_strip * kStrip : out;
  const int64_t to_stride = args.writes_y ? args.y.stride : sums_stride;
  Unroll<kRows>([&](auto r) {
    Unroll<kVectors>([&](auto v) { Store(sums[r][v], to + r * to_stride + v * kLanes); });
  });
}

template <typename Weight, int kRows>
void MultiplyRows(const TileArgs& args, const Weight* weights) {
  if (args.strips == StripsFor(kRows)) {
    return MultiplyTile<Weight, kRows, StripsFor(kRows)>(args, weights, 0);
  }
  constexpr int kNarrow = StripsFor(kTileRows);
  for (int strip = 0; strip < args.strips; strip += kNarrow) {
    WithConstant<kNarrow>(Least(args.strips - strip, kNarrow), [&](auto strips) {
      MultiplyTile<Weight, kRows, strips>(args, weights, strip);
    });
  }
}

inline void Multiply(const TileArgs& args) {
  WithFloats(args.dtype, args.weights, [&]<typename Weight>(const Weight* weights) {
    WithConstant<kTileRows>(args.rows,
                            [&](auto rows) { MultiplyRows<Weight, rows>(args, weights); });
  });
}

}  // namespace
}  // namespace lanewise::simd
