// The kernels behind the reduce op (reduce.h).
//
// Every sum is taken in this order, so that it has the same bits everywhere. A row is cut into
// pieces of kReducePiece values. In a piece, value i is added to lane i mod 16 (f32) or mod 8
// (f64), in order and starting from +0. The upper half of the lanes is then added to the lower half
// until one is left. The pieces' sums are summed by the same rule.
#pragma once

#include <cstdint>

#include "kernels/base/dtype.h"

namespace lanewise {

enum class Isa : uint8_t;

enum class ReduceOp : uint8_t { kSum, kMax, kMin, kArgmax, kSumSquares, kErrorCount, kErrorMarks };

inline constexpr int64_t kReducePiece = 1024;

// The arguments of a call that has been checked, or of one thread's part of it.
struct ReduceArgs {
  ReduceOp op;
  DType dtype;  // f32 or f64.
  int64_t rows;
  int64_t length;  // At least 1.
  const char* a;
  const char* b;     // For the two error ops: the labels. Otherwise null.
  double threshold;  // Already rounded to `dtype`.
  char* y;
};

struct ReduceKernels {
  // y is int64 [rows] for an argmax or a count, and uint8 [rows][length] for marks. For the other
  // ops it is [rows][pieces]: a result for each piece, which the caller must reduce further.
  void (*reduce)(const ReduceArgs& args);
};

const ReduceKernels& ReduceKernelsFor(Isa isa);

}  // namespace lanewise
