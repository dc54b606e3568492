// Kernels that move values into and out of an op: widening, transposing, norms and the epilogue.
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"

namespace lanewise {

enum class Isa : uint8_t;

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu, kTanh, kSigmoid, kElu };

// f32, f16 or bf16. `stride` is the elements between rows.
struct ValuesIn {
  DType dtype;
  const void* data;
  int64_t stride;
};
struct ValuesOut {
  DType dtype;
  void* data;
  int64_t stride;
};

// out = activation(sums) * scale + residual, each step rounded to f32. `out` may be `sums`.
struct FinishArgs {
  const float* sums;
  int64_t sums_stride;
  int64_t rows;
  int64_t columns;
  Activation activation;
  const float* scale;  // [columns], or null.
  ValuesIn residual;   // Its data may be null.
  ValuesOut out;
  int64_t scale_stride = 0;  // If each row has a scale of its own, which makes this a gate.
};

// y = (x - mean) / sqrt(mean((x - mean)^2) + epsilon) * weight + bias, in each row. y may be x.
struct NormalizeArgs {
  const float* x;
  int64_t x_stride;
  int64_t rows;
  int64_t columns;
  bool centred;  // If not, the mean is taken as 0, which makes it an RMS norm.
  float epsilon;
  const float* weight;  // [columns], or null.
  const float* bias;    // The same.
  float* y;
  int64_t y_stride;
};

// y = x + gain * sin(frequency * x)^2. The sine is within 2e-7 for phases up to a million, and
// never above 1. Rows lie one after another, and y may be x.
struct SnakeArgs {
  const float* x;
  int64_t rows;
  int64_t columns;
  const float* frequency;  // [columns]
  const float* gain;       // The same.
  float* y;
};

struct ValueKernels {
  // In these two, `rows` and `columns` are those of `from`, and one side is f32.
  void (*copy)(const ValuesIn& from, int64_t rows, int64_t columns, const ValuesOut& to);
  void (*transpose)(const ValuesIn& from, int64_t rows, int64_t columns, const ValuesOut& to);
  void (*finish)(const FinishArgs& args);
  void (*normalize)(const NormalizeArgs& args);
  void (*snake)(const SnakeArgs& args);
};

const ValueKernels& ValueKernelsFor(Isa isa);

}  // namespace lanewise
