// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/shared/float_types.h"
#include "kernels/ops/values/body/activations.h"
#include "kernels/ops/values/body/normalize.h"
#include "kernels/ops/values/body/transpose.h"
#include "kernels/ops/values/kernel_table.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

template <typename Body>
LANEWISE_INLINE void WithOneSideF32(const ValuesIn& from, const ValuesOut& to, const Body& body) {
  if (to.dtype == DType::kF32) {
    WithFloats(from.dtype, from.data, [&](auto* in) { body(in, static_cast<float*>(to.data)); });
  } else {
    WithFloats(to.dtype, to.data,
               [&](auto* out) { body(static_cast<const float*>(from.data), out); });
  }
}

LANEWISE_HOT_LOOP void Copy(const ValuesIn& from, int64_t rows, int64_t columns,
                            const ValuesOut& to) {
  WithOneSideF32(from, to,
                 [=, in_stride = from.stride, out_stride = to.stride](auto* in, auto* out) {
                   for (int64_t row = 0; row < rows; ++row) {
                     AcrossRow(columns, [&](int64_t at, auto count) {
                       StoreSome(LoadSome(in + row * in_stride + at, count),
                                 out + row * out_stride + at, count);
                     });
                   }
                 });
}

void TransposeValues(const ValuesIn& from, int64_t rows, int64_t columns, const ValuesOut& to) {
  WithOneSideF32(from, to, [&](auto* in, auto* out) {
    TransposeAs(in, from.stride, rows, columns, out, to.stride);
  });
}

// An activation is a long chain of instructions that each wait for the last, so this many vectors
// go through it side by side.
constexpr int kGroupVectors = 4;

// Writes y = function(x, its column) for as many of a row's columns as fill such groups, and
// returns how many those are.
template <typename Function>
LANEWISE_INLINE int64_t MapInGroups(const float* x, int64_t columns, float* y,
                                    const Function& function) {
  int64_t at = 0;
  for (; at + kGroupVectors * kLanes <= columns; at += kGroupVectors * kLanes) {
    F32 values[kGroupVectors];
    Unroll<kGroupVectors>(
        [&](auto i) { values[i] = function(Load(x + at + i * kLanes), at + i * kLanes); });
    Unroll<kGroupVectors>([&](auto i) { Store(values[i], y + at + i * kLanes); });
  }
  return at;
}

// The same for rows too short to fill a group, as a register tile's are. A group then takes its
// vectors from several rows. The rows must hold whole vectors.
template <Activation kActivation>
LANEWISE_INLINE void ActivateShortRows(const FinishArgs& args) {
  int64_t row = 0;
  int64_t column = 0;
  const auto map = [&](auto count) {
    F32 values[count];
    float* places[count];
    Unroll<count>([&](auto i) {
      values[i] = Load(args.sums + row * args.sums_stride + column);
      places[i] = static_cast<float*>(args.out.data) + row * args.out.stride + column;
      const bool last = column + kLanes == args.columns;
      row += last;
      column = last ? 0 : column + kLanes;
    });
    Unroll<count>([&](auto i) { values[i] = Activate<kActivation>(values[i]); });
    Unroll<count>([&](auto i) { Store(values[i], places[i]); });
  };
  int64_t left = args.rows * args.columns / kLanes;
  for (; left >= kGroupVectors; left -= kGroupVectors) map(Constant<kGroupVectors>());
  for (; left > 0; --left) map(Constant<1>());
}

template <Activation kActivation>
LANEWISE_HOT_LOOP void FinishWith(const FinishArgs args) {
  const bool only_activates = kActivation != Activation::kNone && args.scale == nullptr &&
                              args.residual.data == nullptr && args.out.dtype == DType::kF32;
  if (only_activates && args.columns < kGroupVectors * kLanes && args.columns % kLanes == 0)
    return ActivateShortRows<kActivation>(args);
  for (int64_t row = 0; row < args.rows; ++row) {
    const int64_t done =
        only_activates
            ? MapInGroups(args.sums + row * args.sums_stride, args.columns,
                          static_cast<float*>(args.out.data) + row * args.out.stride,
                          [](F32 x, int64_t /*column*/) { return Activate<kActivation>(x); })
            : 0;
    AcrossRow(args.columns - done, [&](int64_t at, auto count) {
      at += done;
      F32 y = Activate<kActivation>(LoadSome(args.sums + row * args.sums_stride + at, count));
      if (args.scale != nullptr)
        y = Mul(y, LoadSome(args.scale + row * args.scale_stride + at, count));
      if (args.residual.data != nullptr) {
        y = Add(y, WithFloats(args.residual.dtype, args.residual.data, [&](auto* residual) {
                  return LoadSome(residual + row * args.residual.stride + at, count);
                }));
      }
      WithFloats(args.out.dtype, args.out.data,
                 [&](auto* out) { StoreSome(y, out + row * args.out.stride + at, count); });
    });
  }
}

LANEWISE_HOT_LOOP void Snake(const SnakeArgs& given) {
  const SnakeArgs args = given;
  const auto snake = [&](F32 x, int64_t at, auto count) {
    const F32 wave = SquareOfSine(Mul(x, LoadSome(args.frequency + at, count)));
    return MulAdd(wave, LoadSome(args.gain + at, count), x);
  };
  for (int64_t first = 0; first < args.rows * args.columns; first += args.columns) {
    const int64_t done =
        MapInGroups(args.x + first, args.columns, args.y + first,
                    [&](F32 x, int64_t at) { return snake(x, at, Constant<kLanes>()); });
    AcrossRow(args.columns - done, [&](int64_t at, auto count) {
      at += done;
      StoreSome(snake(LoadSome(args.x + first + at, count), at, count), args.y + first + at, count);
    });
  }
}

void Finish(const FinishArgs& args) {
  if (args.activation == Activation::kNone && args.scale == nullptr &&
      args.residual.data == nullptr) {
    return Copy({DType::kF32, args.sums, args.sums_stride}, args.rows, args.columns, args.out);
  }
  constexpr int kActivations = static_cast<int>(Activation::kElu) + 1;
  WithConstant<kActivations>(static_cast<int>(args.activation) + 1, [&](auto n) {
    FinishWith<static_cast<Activation>(decltype(n)::value - 1)>(args);
  });
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr ValueKernels kValueKernels = {
    .copy = simd::Copy,
    .transpose = simd::TransposeValues,
    .finish = simd::Finish,
    .normalize = simd::Normalize,
    .snake = simd::Snake,
};

}  // namespace lanewise::LANEWISE_ISA
