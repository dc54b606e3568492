// The kernel behind the elementwise op. elementwise.h checks its arguments, and body/table.cc has
// the code.
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"

namespace lanewise {

enum class Isa : uint8_t;

enum class ElementwiseOp : uint8_t { kSquare, kMultiply, kAdd, kSubtract, kMin, kMax };

// The arguments of a call that has been checked, or of one thread's part of it.
struct ElementwiseArgs {
  ElementwiseOp op;
  DType dtype;  // f32 or f64.
  int64_t count;
  const char* a;
  const char* b;  // For a square, the same as `a`.
  // Whether an operand is a single value that stands for every element. At most one of the two is.
  bool a_repeats;
  bool b_repeats;
  char* y;  // It may be a or b.
};

struct ElementwiseKernels {
  // `from_memory` says that the whole call is too large for the cache. The kernel then reads
  // several parts of the arrays at once.
  void (*apply)(const ElementwiseArgs& args, bool from_memory);
};

const ElementwiseKernels& ElementwiseKernelsFor(Isa isa);

}  // namespace lanewise
