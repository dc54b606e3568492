// Quantises the caller's x, and packs it into the panels that the kernels read.
#pragma once

#include "kernels/ops/shared/float_types.h"
#include "kernels/ops/sparse/body/multiply.h"

namespace lanewise::simd {
namespace {

// Rounds floats to uint8. It clamps them first, because a float beyond int32 converts differently
// on each architecture.
struct ToUint8 {
  LANEWISE_INLINE ToUint8(int32_t zero_point, int32_t least)
      : low(Splat(static_cast<float>(least - zero_point))),
        high(Splat(static_cast<float>(255 - zero_point))),
        zero(Splat(zero_point)) {}

  LANEWISE_INLINE I32 Steps(F32 v) const { return RoundToI32(Min(Max(v, low), high)); }
  LANEWISE_INLINE I32 operator()(F32 v) const { return Add(Steps(v), zero); }

  F32 low;
  F32 high;
  I32 zero;
};

LANEWISE_HOT_LOOP inline void Quantize(const ValuesIn& x, int64_t count, float scale,
                                       int32_t zero_point, uint8_t* out) {
  const ToUint8 to_uint8(zero_point, 0);
  WithFloats(x.dtype, x.data, [&](auto* from) {
    AcrossRow(count, [&](int64_t at, auto lanes) {
      StoreSome(to_uint8(Div(LoadSome(from + at, lanes), Splat(scale))), out + at, lanes);
    });
  });
}

// Bytes past the end of a row meet zero weights, or give sums that nothing reads. So they may be
// anything, and only the end of the tensor needs care. Calls body(read), where read(pointer) gives
// a pointer to kCount readable bytes, for pointers up to `last`.
template <int kCount, typename Body>
LANEWISE_INLINE void WithReader(const uint8_t* last, const uint8_t* end, const Body& body) {
  if (end - last >= kCount) [[likely]]
    return body([](const uint8_t* from) { return from; });
  uint8_t spare[kCount];
  body([&](const uint8_t* from) -> const uint8_t* {
    if (end - from >= kCount) return from;
    __builtin_memset(spare, 0, kCount);
    CopyFew<kCount>(from, end - from, spare);
    return spare;
  });
}

LANEWISE_HOT_LOOP inline void PackRows(const PanelArgs& given, int64_t block_bytes) {
  const PanelArgs args = given;  // Stores could alias the original.
  for (int first = 0; first < args.rows; first += kLanes) {
    const int64_t last = Least(kLanes, args.rows - first) - 1;
    for (int64_t k = 0; k < args.columns; k += kVectorBytes) {
      const uint8_t* from = args.x + first * args.stride + k;
      F32 quads[kLanes];
      WithReader<kVectorBytes>(from + last * args.stride, args.end, [&](const auto& read) {
        Unroll<kLanes>([&](auto i) {
          quads[i] = __builtin_bit_cast(F32, LessOffset(LoadBytes(read(from))));
          if (i < last) from = Opaque(from + args.stride);
        });
      });
      Transpose(quads);
      uint8_t* const to = args.panel + k / kBlockColumns * block_bytes + first * kBlockColumns;
      Unroll<kLanes>(
          [&](auto i) { Store(quads[i], reinterpret_cast<float*>(to + i * block_bytes)); });
    }
  }
}

template <int kVectors>
LANEWISE_HOT_LOOP void PackColumns(const PanelArgs& given) {
  const PanelArgs args = given;
  auto* to = reinterpret_cast<int32_t*>(args.panel);
  const auto pack = [&](const auto& row, const auto& read) {
    Unroll<kVectors>([&](auto v) {
      const Bytes quads = InterleaveBytes([&](auto i) { return read(row(i) + v * kLanes); });
      Store(__builtin_bit_cast(I32, LessOffset(quads)), to + v * kLanes);
    });
    to += kVectors * kLanes;
  };
  const uint8_t* from = args.x;
  int64_t k = 0;
  for (; args.end - from >= 4 * args.stride + kVectors * kLanes; k += 4, from += 4 * args.stride) {
    pack([&](int i) { return from + i * args.stride; }, [](const uint8_t* bytes) { return bytes; });
  }
  for (; k < args.columns; k += kBlockColumns) {
    WithReader<kLanes>(args.end, args.end, [&](const auto& read) {
      pack([&](int i) { return args.x + Least(k + i, args.columns - 1) * args.stride; }, read);
    });
  }
}

inline void PackPanel(const PanelArgs& args) {
  const int64_t vectors = (args.rows + kLanes - 1) / kLanes;
  if (!args.transposed) return PackRows(args, vectors * kVectorBytes);
  WithConstant<kPanelVectors>(vectors, [&](auto count) { PackColumns<count>(args); });
}

}  // namespace
}  // namespace lanewise::simd
