#include "kernels/ops/sparse/sparse_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/base/floats.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/status_macros.h"
#include "kernels/ops/sparse/entries.h"
#include "kernels/ops/values/values.h"

namespace lanewise {
namespace {

absl::StatusOr<std::vector<float>> GivenScales(const TensorView& tensor, int64_t rows) {
  const bool shared = tensor.elements() == 1;
  LANEWISE_ASSIGN_OR_RETURN(std::vector<float> scales, PerOutput(tensor, shared ? 1 : rows, rows));
  if (shared) std::fill(scales.begin(), scales.end(), scales[0]);
  for (int64_t i = 0; i < rows; ++i) {
    if (scales[i] <= 0)
      return Invalid("got ", scales[i], " at [", i, "], expected positive scales");
  }
  return scales;
}

std::vector<float> FittedScales(const Entries& entries, bool per_tensor) {
  std::vector<float> scales(entries.rows());
  std::vector<Entry> row;
  for (int64_t i = 0; i < entries.rows(); ++i) {
    entries.Read(i, row);
    for (const Entry& entry : row) scales[i] = std::max(scales[i], std::abs(entry.value) / 127);
  }
  // A row that is all but zero takes the largest scale, which keeps its products in range.
  const float largest = *std::max_element(scales.begin(), scales.end());
  for (float& scale : scales) {
    if (per_tensor || scale <= largest * 0x1p-40F) scale = largest;
    if (scale < std::numeric_limits<float>::min()) scale = 1;
  }
  return scales;
}

absl::Status AddRow(const std::vector<Entry>& entries, float quantum, SparseRows& out) {
  const int64_t row = std::ssize(out.sums);
  int64_t positive = 0;
  int64_t negative = 0;
  for (const Entry& entry : entries) {
    const float code = std::rint(entry.value / quantum);
    if (!(code >= -128 && code <= 127)) {
      return Invalid("the duplicates at [", row, ", ", entry.column, "] add up to ", entry.value,
                     ", which is out of range");
    }
    if (code == 0) continue;
    const int32_t column = entry.column / kBlockColumns;
    if (std::ssize(out.blocks) == out.starts.back() || out.blocks.back().column != column) {
      out.blocks.push_back({column, {}});
    }
    out.blocks.back().weights[entry.column % kBlockColumns] = static_cast<int8_t>(code);
    (code > 0 ? positive : negative) += static_cast<int64_t>(code);
  }
  // The sums are largest where x is 255 for the weights of one sign and 0 for the others.
  const int64_t extreme = 255 * (positive >= -negative ? positive : negative);
  if (std::abs(extreme) > std::numeric_limits<int32_t>::max()) {
    return Invalid("the sum of row ", row, " could reach ", extreme,
                   ", which overflows int32; split K between models");
  }
  out.starts.push_back(std::ssize(out.blocks));
  out.sums.push_back(static_cast<int32_t>(positive + negative));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SparseRows> SparseRows::From(const SparseWeights& weights) {
  LANEWISE_ASSIGN_OR_RETURN(const Entries entries, Entries::Of(weights));
  // The memory that the vectors of SparseRows take, with room for their growth.
  constexpr int64_t kBytesPerRow = 48;
  constexpr int64_t kBytesPerBlock = 2 * sizeof(WeightBlock);
  LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(entries.rows() * kBytesPerRow));
  SparseRows out = {.rows = entries.rows(), .columns = entries.columns(), .starts = {0}};
  const bool floats = weights.weight.dtype != DType::kI8;
  if (floats && weights.scale) {
    return Invalid("weight_scale: is for int8 weights, but these are ",
                   DTypeName(weights.weight.dtype), " and get their own");
  }
  if (floats) out.scales = FittedScales(entries, weights.per_tensor);
  if (weights.scale) {
    LANEWISE_ASSIGN_OR_RETURN(out.scales,
                              InContext("weight_scale", GivenScales(*weights.scale, out.rows)));
  }
  std::vector<Entry> row;
  for (int64_t i = 0; i < out.rows; ++i) {
    entries.Read(i, row);
    LANEWISE_RETURN_IF_ERROR(InContext("weight", AddRow(row, floats ? out.scales[i] : 1, out)));
    LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(std::ssize(out.Row(i)) * kBytesPerBlock));
  }
  return out;
}

}  // namespace lanewise
