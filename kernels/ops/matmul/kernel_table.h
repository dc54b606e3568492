// What matmul adds to the packed product: products with too few rows to repay packing. As there,
// each output is one chain of fused multiply-adds in k order.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

inline constexpr int kMostRowsByB = 16;
inline constexpr int kMostRowsByTransposedB = 8;
// by_b keeps its sums in the L1 cache, so takes at most this many: its rows times its columns.
inline constexpr int64_t kMostSumsByB = 4096;

// y [rows][columns] = a [rows][depth] times b. Strides are in floats.
struct FewRowsArgs {
  const float* a;
  int rows;
  int64_t depth;
  const float* b;
  int64_t b_stride;  // If b is transposed, this is `depth`.
  int64_t columns;
  float* y;
  int64_t y_stride;
  int64_t y_column_stride;
};

struct MatmulKernels {
  void (*by_b)(const FewRowsArgs& args);             // b is [depth][columns].
  void (*by_transposed_b)(const FewRowsArgs& args);  // b is [columns][depth].
};

const MatmulKernels& MatmulKernelsFor(Isa isa);

}  // namespace lanewise
