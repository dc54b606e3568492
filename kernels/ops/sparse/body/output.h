// Turns sums into y as an OutputRule says, and transposes them if the two layouts differ.
#pragma once

#include "kernels/ops/sparse/body/input.h"

namespace lanewise::simd {
namespace {

inline void PrepareTerms(const OutputRule& rule, const int32_t* row_sums, const float* scales,
                         const float* bias, int64_t count, RowTerms& terms) {
  const int32_t sum_factor = rule.sum_factor;
  for (int64_t i = 0; i < count; ++i) terms.correction[i] = row_sums[i] * sum_factor;
  if (rule.dtype == DType::kI32) return;
  const bool requantises = rule.dtype == DType::kU8;
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 s = Mul(Splat(rule.x_scale), Load(scales + i));
    Store(requantises ? Div(Load(bias + i), s) : Load(bias + i), terms.addend + i);
    Store(requantises ? Div(s, Splat(rule.y_scale)) : s, terms.factor + i);
  }
}

// RowTerms in vectors. `Of` puts one output's terms in every lane, and `From` gives each lane the
// terms of the next output.
struct Terms {
  static LANEWISE_INLINE Terms Of(const RowTerms& terms, int64_t output) {
    return {Splat(terms.correction[output]), Splat(terms.addend[output]),
            Splat(terms.factor[output])};
  }
  static LANEWISE_INLINE Terms From(const RowTerms& terms, int64_t first) {
    return {Load(terms.correction + first), Load(terms.addend + first), Load(terms.factor + first)};
  }

  LANEWISE_INLINE F32 InStepsOfY(I32 sums) const {
    return Mul(Add(ToF32(Add(sums, correction)), addend), factor);
  }

  I32 correction;
  F32 addend;
  F32 factor;
};

template <typename Out, bool kByOutput, bool kTransposes>
LANEWISE_HOT_LOOP void WriteAs(const WriteArgs& given) {
  const WriteArgs args = given;  // Stores could alias the original.
  const ToUint8 to_uint8(args.rule.y_zero_point, args.rule.relu ? args.rule.y_zero_point : 0);
  const F32 floor = Splat(args.rule.relu ? 0.0F : -__builtin_inff());
  // A line is a row of y.
  const int64_t lines = kByOutput ? args.outputs : args.rows;
  const int64_t length = kByOutput ? args.rows : args.outputs;
  for (int64_t line = 0; line < lines; line += kTransposes ? kLanes : 1) {
    const Terms of_line = Terms::Of(args.terms, kByOutput ? line : 0);
    AcrossRow(length, [&](int64_t at, auto count) {
      const auto put = [&](I32 sums, int64_t i, const Terms& terms) {
        Out* const out = static_cast<Out*>(args.y) + i * args.y_stride + at;
        if constexpr (__is_same(Out, int32_t)) {
          StoreSome(Add(sums, terms.correction), out, count);
        } else if constexpr (__is_same(Out, float)) {
          const F32 y = Add(Mul(ToF32(Add(sums, terms.correction)), terms.factor), terms.addend);
          StoreSome(IfLess(y, floor, floor, y), out, count);
        } else {
          StoreSome(to_uint8(terms.InStepsOfY(sums)), out, count);
        }
      };
      const Terms terms = kByOutput ? of_line : Terms::From(args.terms, at);
      if constexpr (kTransposes) {
        F32 square[kLanes];
        Unroll<kLanes>([&](auto i) {
          square[i] = __builtin_bit_cast(F32, Load(args.sums + (at + i) * args.sums_stride + line));
        });
        Transpose(square);
        Unroll<kLanes>([&](auto i) {
          if (line + i >= lines) return;
          put(__builtin_bit_cast(I32, square[i]), line + i,
              kByOutput ? Terms::Of(args.terms, line + i) : terms);
        });
      } else {
        put(Load(args.sums + line * args.sums_stride + at), line, terms);
      }
    });
  }
}

// Writes uint8 [rows][outputs] from sums that are [outputs][rows]. It narrows them first, which
// leaves a quarter as much to transpose.
LANEWISE_HOT_LOOP inline void WriteBytesByRow(const WriteArgs& given) {
  const WriteArgs args = given;
  const ToUint8 to_uint8(args.rule.y_zero_point, args.rule.relu ? args.rule.y_zero_point : 0);
  // Four outputs are added into the bytes of one lane. A negative value borrows from the byte above
  // it, but the total is right, because each value plus its zero point is from 0 to 255.
  const I32 zero_points = Splat(static_cast<int32_t>(args.rule.y_zero_point * 0x01010101U));
  for (int64_t first = 0; first < args.outputs; first += kVectorBytes) {
    const int64_t count = Least(args.outputs - first, kVectorBytes);
    for (int64_t row = 0; row < args.rows; row += kLanes) {
      F32 quads[kLanes];
#pragma GCC unroll 1
      for (int64_t quad = 0; quad < kLanes; ++quad) {
        I32 bytes = zero_points;
        if (4 * quad < count)
          Unroll<4>([&](auto i) {
            const int64_t output = first + 4 * quad + i;
            const F32 y = Terms::Of(args.terms, output)
                              .InStepsOfY(Load(args.sums + output * args.sums_stride + row));
            bytes = Add(bytes, ShiftLeft<8 * i>(to_uint8.Steps(y)));
          });
        quads[quad] = __builtin_bit_cast(F32, bytes);
      }
      Transpose(quads);
      auto* out = static_cast<uint8_t*>(args.y) + row * args.y_stride + first;
      Unroll<kLanes>([&](auto i) {
        if (row + i < args.rows)
          StoreSomeBytes(__builtin_bit_cast(Bytes, quads[i]), out + i * args.y_stride, count);
      });
    }
  }
}

template <typename Out>
void WriteAs(const WriteArgs& args) {
  if (args.y_by_output) {
    args.sums_by_output ? WriteAs<Out, true, false>(args) : WriteAs<Out, true, true>(args);
  } else {
    if (!args.sums_by_output) return WriteAs<Out, false, false>(args);
    if constexpr (__is_same(Out, uint8_t)) {
      WriteBytesByRow(args);
    } else {
      WriteAs<Out, false, true>(args);
    }
  }
}

inline void Write(const WriteArgs& args) {
  if (args.rule.dtype == DType::kU8) return WriteAs<uint8_t>(args);
  args.rule.dtype == DType::kF32 ? WriteAs<float>(args) : WriteAs<int32_t>(args);
}

}  // namespace
}  // namespace lanewise::simd
