// Kernels for functions such as exp and sin, which a math library would round differently on each
// CPU. These use only exactly rounded operations, so every instruction set gives the same bits.
// body/series.h has the formulas.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

enum class MathFunction : uint8_t {
  kExp,
  kLog,
  kErf,
  kSoftplus,
  kSqrt,
  kLeakyRelu,
  kSin,
  kCos,
  kAtan
};

// In each of these kernels, y may be the same memory as x.
struct MathKernels {
  // Applies a function to each value, accurate to one unit in the last place. Only a leaky ReLU
  // uses `slope`.
  void (*apply)(MathFunction function, float slope, const float* x, int64_t count, float* y);
  // x to the power of `exponents`, with the special cases of C's pow.
  void (*power)(const float* x, const double* exponents, int64_t count, float* y);
  // The softmax of each row. A row that holds a NaN or +infinity, or only -infinity, gives NaN.
  void (*softmax)(const float* x, int64_t rows, int64_t columns, float* y);
  // Independent standard normal values. Value i depends only on `key` and i.
  void (*normal)(uint64_t key, int64_t count, float* y);
};

const MathKernels& MathKernelsFor(Isa isa);

}  // namespace lanewise
