// Kernels that move values into and out of an op: widening, transposing and the epilogue.
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"

namespace lanewise {

enum class Isa : uint8_t;

enum class Activation : uint8_t { kNone, kRelu, kGelu, kGeluTanh, kSilu, kTanh };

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
};

struct ValueKernels {
  // In these two, `rows` and `columns` are those of `from`, and one side is f32.
  void (*copy)(const ValuesIn& from, int64_t rows, int64_t columns, const ValuesOut& to);
  void (*transpose)(const ValuesIn& from, int64_t rows, int64_t columns, const ValuesOut& to);
  void (*finish)(const FinishArgs& args);
};

const ValueKernels& ValueKernelsFor(Isa isa);

}  // namespace lanewise
