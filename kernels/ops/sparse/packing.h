// A sparse layer's weights, in the layout of whichever kernel suits their density.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/isa/isa.h"
#include "kernels/ops/sparse/kernel_table.h"
#include "kernels/ops/sparse/sparse_rows.h"

namespace lanewise {

enum class SparseKernel : uint8_t { kSparse, kDense };

// Where a band starts. The list ends with an extra entry, which says where the last band ends.
struct Band {
  int64_t row;
  int64_t group;
  int64_t round;
  int64_t work;  // The cost of all earlier bands, in blocks. Writing their outputs counts too.
};

struct PackedSparse {
  // Uses the `wanted` kernel, unless that one would not be exact for these weights.
  static absl::StatusOr<PackedSparse> From(const SparseWeights& weights, Isa isa,
                                           std::optional<SparseKernel> wanted);

  int64_t depth() const { return RoundUp(inputs, kGroupRows); }
  int64_t bytes() const;

  int64_t outputs;
  int64_t inputs;
  double density;  // The share of blocks that are not all zeros.
  SparseKernel kernel;
  std::vector<Band> bands;
  std::vector<BlockGroup> groups;
  AlignedBuffer values;  // BlockRounds, or the int8 strips of kernels/ops/gemm/kernel_table.h.

  // These are padded to whole groups.
  std::vector<int32_t> row_sums;
  std::vector<float> scales;  // Empty if there are none.
  std::vector<float> bias;
  bool has_bias;
  // A call's scales are checked against these.
  float least_scale;
  float most_scale;
  double most_bias_per_scale;
};

}  // namespace lanewise
