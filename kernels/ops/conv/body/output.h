// The output transform: turns the planes' products into rows of y, and adds the bias and any
// residuals. schemes.h has the arithmetic.
#pragma once

#include "kernels/ops/conv/body/input.h"
#include "kernels/ops/conv/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

inline constexpr int kMostTileOutputs = 34;

// Writes strips that lie wholly inside y. It copies the arguments that the inner loop needs, so
// that they can stay in registers.
template <int kResiduals, bool kScaled>
class Writer {
 public:
  explicit Writer(const ConvOutputArgs& args)
      : y_(args.y),
        residuals_{args.residuals[0], args.residuals[1]},
        divisor_(args.divisor),
        factor_(args.factor) {}

  // Writes one strip for each of `count` outputs, whose sums are consecutive, to y[at], y[at +
  // stride] and so on.
  LANEWISE_INLINE void operator()(const float* sums, int64_t count, const float* bias, int64_t at,
                                  int64_t stride) const {
    F32 biases[kParts];
    Unroll<kParts>([&](auto part) { biases[part] = Load(bias + part * kLanes); });
    for (const float* const end = sums + count * kStrip; sums != end;
         sums += kStrip, at += stride) {
      Unroll<kParts>([&](auto part) {
        F32 value = Add(Load(sums + part * kLanes), biases[part]);
        Unroll<kResiduals>(
            [&](auto i) { value = Add(value, Load(residuals_[i] + at + part * kLanes)); });
        if constexpr (kScaled) value = Mul(Div(value, Splat(divisor_)), Splat(factor_));
        Store(value, y_ + at + part * kLanes);
      });
    }
  }

  LANEWISE_INLINE void Request(int64_t count, int64_t at, int64_t stride) const {
    for (; count > 0; --count, at += stride) {
      PrefetchToL1(y_ + at, 0);
      Unroll<kResiduals>([&](auto i) { PrefetchToL1(residuals_[i] + at, 0); });
    }
  }

 private:
  float* y_;
  const float* residuals_[2];  // NOLINT(modernize-use-default-member-init): from arguments.
  float divisor_;
  float factor_;
};

// Calls body(writer), with the Writer that is specialised for these arguments.
template <typename Body>
LANEWISE_INLINE void WithWriter(const ConvOutputArgs& args, const Body& body) {
  const int residuals = args.residuals[1] != nullptr ? 2 : args.residuals[0] != nullptr ? 1 : 0;
  WithConstant<3>(residuals + 1, [&](auto n) {
    constexpr int kResiduals = decltype(n)::value - 1;
    if (args.divisor == 1 && args.factor == 1) return body(Writer<kResiduals, false>(args));
    body(Writer<kResiduals, true>(args));
  });
}

// Writes one output's strip when it has fewer columns than a whole strip, or crosses an end of y.
__attribute__((noinline)) inline void WritePart(const ConvOutputArgs& args, const float* sums,
                                                int64_t column, int64_t at) {
  const int64_t end = Least(Least(kStrip, args.columns - column), args.floats - at);
  for (int64_t i = Most(-at, 0); i < end; i += kLanes) {
    const int64_t count = Least(end - i, kLanes);
    F32 value = Add(LoadSome(sums + i, count), LoadSome(args.bias + column + i, count));
    for (const float* residual : args.residuals) {
      if (residual != nullptr) value = Add(value, LoadSome(residual + (at + i), count));
    }
    StoreSome(Mul(Div(value, Splat(args.divisor)), Splat(args.factor)), args.y + (at + i), count);
  }
}

// Writes a run of outputs that may reach past the ends of y: those at the edges with WritePart, and
// the rest with `write`.
template <typename Write>
LANEWISE_INLINE void WriteRun(const ConvOutputArgs& args, const Write& write, const float* sums,
                              int64_t count, int64_t column, int64_t at, int64_t stride) {
  const bool ragged = column + kStrip > args.columns;
  for (; count > 0 && (ragged || at + (count - 1) * stride + kStrip > args.floats); --count)
    WritePart(args, sums + (count - 1) * kStrip, column, at + (count - 1) * stride);
  for (; count > 0 && at < 0; --count, sums += kStrip, at += stride)
    WritePart(args, sums, column, at);
  write(sums, count, args.bias + column, at, stride);
}

// Transforms one strip of channels of one tile back into its `size` outputs.
template <typename Scheme>
LANEWISE_HOT_LOOP void BackwardStrip(const float* planes, int64_t plane_stride, int64_t size,
                                     float* sums) {
#pragma GCC unroll 1
  for (int part = 0; part < kParts; ++part, planes += kLanes, sums += kLanes) {
    const auto plane = [&](int index) { return Load(planes + index * plane_stride); };
    Scheme::Backward(plane, [&](int row, F32 value) { Store(value, sums + row * kStrip); });
    float* const last = sums + (size - 1) * kStrip;
    Store(Add(Load(last), plane(Scheme::kLastOutputPlane)), last);
  }
}

using Backward = void (*)(const float* planes, int64_t plane_stride, int64_t size, float* sums);

inline void TransformTiles(const ConvOutputArgs& given, Backward backward) {
  const ConvOutputArgs args = given;
  const int64_t stride = args.tiles.dilation * args.y_stride;
  WithWriter(given, [&](const auto write) {
    alignas(64) float sums[kMostTileOutputs * kStrip];
    ForEachTile(args.tiles, [&](int64_t tile, int64_t output) LANEWISE_INLINED {
      const float* planes = args.planes + tile * kStrip;
      const int64_t first = output * args.y_stride + args.offset;
      const bool inside =
          first >= 0 && first + (args.tiles.size - 1) * stride + args.columns <= args.floats;
      for (int64_t at = 0; at < args.columns; at += kStrip, planes += args.strides.strip) {
        // Prefetch y and the residuals now, so that they arrive during the transform.
        if (inside) write.Request(args.tiles.size, first + at, stride);
        backward(planes, args.strides.plane, args.tiles.size, sums);
        if (inside && at + kStrip <= args.columns) {
          write(sums, args.tiles.size, args.bias + at, first + at, stride);
          continue;
        }
        WriteRun(given, write, sums, args.tiles.size, at, first + at, stride);
      }
    });
  });
}

template <typename Scheme>
void TransformOutput(const ConvOutputArgs& args) {
  static_assert(Scheme::kRows <= kMostTileOutputs);
  TransformTiles(args, BackwardStrip<Scheme>);
}

// The direct scheme needs no transform: its one plane already holds the sums.
inline void WriteSums(const ConvOutputArgs& args) {
  WithWriter(args, [&](const auto write) {
    const float* sums = args.planes;
    for (int64_t at = 0; at < args.columns; at += kStrip, sums += args.strides.strip)
      WriteRun(args, write, sums, args.tiles.count, at,
               args.tiles.first * args.y_stride + args.offset + at, args.y_stride);
  });
}

}  // namespace
}  // namespace lanewise::simd
