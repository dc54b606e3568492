// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/gemm/body/multiply.h"
#include "kernels/ops/gemm/body/pack.h"
#include "kernels/ops/gemm/body/planes.h"
#include "kernels/ops/gemm/body/quantize.h"
#include "kernels/ops/gemm/kernel_table.h"
#include "kernels/ops/shared/byte_dots.h"

#if defined(LANEWISE_SIMD_HAS_FLIPPED_DOT)
#include "kernels/ops/gemm/body/narrow_dots.h"
#endif

namespace lanewise::LANEWISE_ISA {

using simd::StripsFor;

extern constexpr GemmKernels kGemmKernels = {
    .tile_rows = simd::kTileRows,
    .strips_for = {0, StripsFor(1), StripsFor(2), StripsFor(3), StripsFor(4), StripsFor(5),
                   StripsFor(6), StripsFor(7), StripsFor(8)},
    .weight_offset = simd::kWeightOffset,
    .pack_rows = simd::PackRows,
    .multiply = simd::Multiply,
    .multiply_planes = simd::MultiplyPlanes,
    .pack_strips = simd::PackStrips,
    .take_outliers = simd::TakeOutliers,
    .add_outliers = simd::AddOutliers,
    .quantize_row = simd::QuantizeRow,
    .interleave = simd::Interleave,
#if defined(LANEWISE_SIMD_HAS_FLIPPED_DOT)
    .byte_dots = simd::NarrowDots,
#else
    .byte_dots = simd::ByteDots<4>,
#endif
    .dequantize = simd::Dequantize,
};

}  // namespace lanewise::LANEWISE_ISA
