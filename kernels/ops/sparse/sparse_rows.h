// Checks a sparse layer's weights, in any form that they come in, and makes rows of int8 blocks.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/sparse/kernel_table.h"

namespace lanewise {

// The index arrays of SciPy's BSR or CSR form. They may be unsorted, and duplicates add up.
struct CompressedIndex {
  TensorView indices;  // int32 or int64 [blocks]: the block column of each.
  TensorView indptr;   // int32 or int64 [M / R + 1]: where each block row starts.
  int64_t rows;        // M
  int64_t columns;     // K
};

struct SparseWeights {
  // int8, or f32, f16 or bf16 to be quantised: [M, K] or a 1x1 convolution's [M, K, 1], holding
  // zeros. With an index, the stored values instead: [blocks, R, C], or [blocks] for CSR.
  TensorView weight;
  std::optional<CompressedIndex> index = std::nullopt;
  // What one unit of an int8 weight stands for: one float, or [M].
  std::optional<TensorView> scale = std::nullopt;
  // Float weights get the scale max |w| / 127 of each row or, if this is set, of the whole matrix.
  bool per_tensor = false;
  std::optional<TensorView> bias = std::nullopt;  // Floats [M], which are not quantised.
};

struct WeightBlock {
  int32_t column;  // Counted in blocks.
  std::array<int8_t, kBlockColumns> weights;
};

struct SparseRows {
  static constexpr int64_t kMaxAxis = int64_t{1} << 22;

  // Refuses weights for which some uint8 x would take a sum outside int32.
  static absl::StatusOr<SparseRows> From(const SparseWeights& weights);

  absl::Span<const WeightBlock> Row(int64_t row) const {
    return absl::MakeConstSpan(blocks.data() + starts[row], blocks.data() + starts[row + 1]);
  }

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<int64_t> starts;      // [rows + 1]
  std::vector<WeightBlock> blocks;  // The blocks that are not all zeros, by row and then column.
  std::vector<int32_t> sums;        // The sum of each row's weights.
  std::vector<float> scales;        // One for each row, or none if int8 weights came without.
};

}  // namespace lanewise
