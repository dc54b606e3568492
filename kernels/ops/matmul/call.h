// A checked matmul, with everything row-major.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/base/sizes.h"
#include "kernels/base/tensor.h"

namespace lanewise {

// The cost of one product in multiply-adds, which counts its reading, writing and padding too.
inline int64_t WorkOf(int64_t rows, int64_t depth, int64_t columns) {
  const auto padded = [](int64_t length) { return std::min(length, INT64_MAX - 16) + 16; };
  return SaturatingProduct({padded(rows), padded(depth), padded(columns)});
}

// No length is 0.
struct MatmulCall {
  struct Operand {
    const float* values;
    bool transposed;
    Shape batch;  // As many axes as the call's. One of length 1 is repeated.

    int64_t matrices() const {
      int64_t count = 1;
      for (const int64_t length : batch) count *= length;
      return count;
    }
  };

  // Which of an operand's matrices goes into matrix `index` of y.
  int64_t MatrixOf(const Operand& operand, int64_t index) const {
    int64_t matrix = 0;
    for (int64_t axis = std::ssize(batch) - 1, stride = 1; axis >= 0; --axis) {
      matrix += index % batch[axis] % operand.batch[axis] * stride;
      index /= batch[axis];
      stride *= operand.batch[axis];
    }
    return matrix;
  }

  Shape batch;
  int64_t matrices;  // In y.
  int64_t rows;
  int64_t depth;
  int64_t columns;
  Operand a;                  // [rows][depth], or the other way round if transposed.
  Operand b;                  // [depth][columns], likewise.
  float* y;                   // [matrices][rows][columns]
  bool y_transposed = false;  // Only with few rows, and on the CPU.
};

}  // namespace lanewise
