// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/moments/kernel_table.h"
#include "kernels/ops/values/body/activations.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

// Values are taken relative to the first row, so that a large mean does not swamp a small spread.
template <int kVectors, typename Count>
LANEWISE_INLINE void SummarizeColumns(const float* x, int64_t rows, int64_t columns, Count count,
                                      float* summary) {
  F32 first[kVectors];
  F32 sums[kVectors];
  F32 squares[kVectors];
  Unroll<kVectors>([&](auto v) {
    first[v] = LoadSome(x + v * kLanes, count);
    sums[v] = squares[v] = Splat(0.0F);
  });
  for (int64_t row = 1; row < rows; ++row) {
    Unroll<kVectors>([&](auto v) {
      const F32 gap = Sub(LoadSome(x + row * columns + v * kLanes, count), first[v]);
      sums[v] = Add(sums[v], gap);
      squares[v] = MulAdd(gap, gap, squares[v]);
    });
  }
  Unroll<kVectors>([&](auto v) {
    const F32 mean_gap = Div(sums[v], Splat(static_cast<float>(rows)));
    StoreSome(Add(first[v], mean_gap), summary + v * kLanes, count);
    StoreSome(Sub(squares[v], Mul(sums[v], mean_gap)), summary + columns + v * kLanes, count);
  });
}

LANEWISE_HOT_LOOP void Summarize(const float* x, int64_t rows, int64_t columns, float* summary) {
  constexpr int kVectors = 4;  // Enough to hide the time that an addition takes.
  constexpr int64_t kWide = int64_t{kVectors} * kLanes;
  int64_t done = 0;
  for (; done + kWide <= columns; done += kWide)
    SummarizeColumns<kVectors>(x + done, rows, columns, Constant<kLanes>{}, summary + done);
  AcrossRow(columns - done, [&](int64_t at, auto count) {
    SummarizeColumns<1>(x + done + at, rows, columns, count, summary + done + at);
  });
}

template <bool kSnake>
LANEWISE_HOT_LOOP void StandardizeRows(const StandardizeArgs& given) {
  const StandardizeArgs args = given;
  const float* const factors = args.norm + args.columns;
  const float* const biases = factors + args.columns;
  for (int64_t first = 0; first < args.rows * args.columns; first += args.columns) {
    AcrossRow(args.columns, [&](int64_t at, auto count) {
      F32 y = Sub(LoadSome(args.x + first + at, count), LoadSome(args.norm + at, count));
      y = Add(Mul(y, LoadSome(factors + at, count)), LoadSome(biases + at, count));
      if constexpr (kSnake) {
        const F32 wave = SquareOfSine(Mul(y, LoadSome(args.snake_frequency + at, count)));
        y = MulAdd(wave, LoadSome(args.snake_gain + at, count), y);
      }
      StoreSome(y, args.y + first + at, count);
    });
  }
}

void Standardize(const StandardizeArgs& args) {
  args.snake_gain != nullptr ? StandardizeRows<true>(args) : StandardizeRows<false>(args);
}

}  // namespace
}  // namespace lanewise::simd

namespace lanewise::LANEWISE_ISA {

extern constexpr MomentKernels kMomentKernels = {
    .summarize = simd::Summarize,
    .standardize = simd::Standardize,
};

}  // namespace lanewise::LANEWISE_ISA
