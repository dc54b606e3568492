// Compiled once for each instruction set; see kernels/isa/dispatch.h.
#include "kernels/ops/sparse/body/input.h"
#include "kernels/ops/sparse/body/multiply.h"
#include "kernels/ops/sparse/body/output.h"

namespace lanewise::LANEWISE_ISA {

extern constexpr SparseKernels kSparseKernels = {
    .lanes = simd::kLanes,
    .panel_rows = simd::kPanelVectors * simd::kLanes,
    .most_gathered_rows = simd::kLanes == 16 ? 2 : 1,
    .x_offset = simd::kByteOffset,
    .narrow_pairs = simd::kNarrowPairs,
    .dense_lacks_lowest = !simd::kWideDots && !simd::kNarrowPairs,
    .dense_from = simd::kWideDots ? 0.6F : 0.8F,
    .quantize = simd::Quantize,
    .pack_panel = simd::PackPanel,
    .multiply_band = simd::MultiplyBand,
    .gather_band = simd::GatherBand,
    .prepare_terms = simd::PrepareTerms,
    .write = simd::Write,
};

}  // namespace lanewise::LANEWISE_ISA
