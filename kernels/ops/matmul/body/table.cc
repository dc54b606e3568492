// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/matmul/body/few_rows.h"
#include "kernels/ops/matmul/body/one_row.h"
#include "kernels/ops/matmul/kernel_table.h"

namespace lanewise::LANEWISE_ISA {

extern constexpr MatmulKernels kMatmulKernels = {
    .by_b = simd::ByB,
    .by_transposed_b = simd::ByTransposedB,
};

}  // namespace lanewise::LANEWISE_ISA
