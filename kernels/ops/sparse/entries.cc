#include "kernels/ops/sparse/entries.h"

#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

absl::Status CheckAxes(int64_t rows, int64_t columns) {
  if (std::min(rows, columns) >= 1 && std::max(rows, columns) <= SparseRows::kMaxAxis)
    return absl::OkStatus();
  return Invalid("got shape [", rows, ", ", columns, "], expected M and K from 1 to ",
                 SparseRows::kMaxAxis);
}

absl::Status CheckValues(const TensorView& weight) {
  if (weight.dtype == DType::kI8) return weight.Validate();
  if (!WidensToF32(weight.dtype)) {
    return Invalid("got ", DTypeName(weight.dtype), ", expected int8, f32, f16 or bf16");
  }
  LANEWISE_RETURN_IF_ERROR(CheckFloats(weight));
  return CheckFinite(weight);
}

}  // namespace

absl::StatusOr<Entries> Entries::Of(const SparseWeights& weights) {
  LANEWISE_RETURN_IF_ERROR(InContext("weight", CheckValues(weights.weight)));
  Entries entries(weights);
  LANEWISE_RETURN_IF_ERROR(weights.index ? entries.ReadIndex(*weights.index)
                                         : InContext("weight", entries.ReadDenseShape()));
  return entries;
}

absl::Status Entries::ReadDenseShape() {
  const Shape& shape = weights_->weight.shape;
  if (!IsMatrix(shape))
    return Invalid("got shape ", ShapeString(shape), ", expected [M, K] or [M, K, 1]");
  rows_ = shape[0];
  columns_ = shape[1];
  return CheckAxes(rows_, columns_);
}

absl::Status Entries::ReadIndex(const CompressedIndex& index) {
  rows_ = index.rows;
  columns_ = index.columns;
  LANEWISE_RETURN_IF_ERROR(InContext("shape", CheckAxes(rows_, columns_)));
  const Shape& shape = weights_->weight.shape;
  if (shape.size() == 3) std::tie(block_rows_, block_columns_) = std::pair(shape[1], shape[2]);
  if ((shape.size() != 1 && shape.size() != 3) || std::min(block_rows_, block_columns_) < 1 ||
      rows_ % block_rows_ != 0 || columns_ % block_columns_ != 0) {
    return Invalid("weight: got shape ", ShapeString(shape),
                   ", expected [blocks] or [blocks, R, C], where R divides ", rows_,
                   " and C divides ", columns_);
  }
  const auto check = [](const TensorView& list, int64_t count) {
    LANEWISE_RETURN_IF_ERROR(CheckIntegers(list));
    if (list.shape == Shape{count}) return absl::OkStatus();
    return Invalid("got shape ", ShapeString(list.shape), ", expected [", count, "]");
  };
  LANEWISE_RETURN_IF_ERROR(InContext("indices", check(index.indices, shape[0])));
  LANEWISE_RETURN_IF_ERROR(InContext("indptr", check(index.indptr, rows_ / block_rows_ + 1)));
  for (int64_t i = 0, last = rows_ / block_rows_; i <= last; ++i) {
    const int64_t start = IntegerAt(index.indptr, i);
    const int64_t least = i == last ? shape[0] : i == 0 ? 0 : IntegerAt(index.indptr, i - 1);
    const int64_t most = i == 0 ? 0 : shape[0];
    if (start < least || start > most) {
      return Invalid("indptr: got ", start, " at [", i, "], expected values that rise from 0 to ",
                     shape[0]);
    }
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    const int64_t column = IntegerAt(index.indices, i);
    if (column < 0 || column >= columns_ / block_columns_) {
      return Invalid("indices: got ", column, " at [", i, "], expected 0 to ",
                     columns_ / block_columns_ - 1);
    }
  }
  return absl::OkStatus();
}

void Entries::Append(int64_t first, int64_t count, int64_t column,
                     std::vector<Entry>& entries) const {
  const TensorView& weight = weights_->weight;
  constexpr int64_t kPiece = 64;
  float values[kPiece];
  for (int64_t done = 0; done < count; done += kPiece) {
    const int64_t piece = std::min(kPiece, count - done);
    const char* from = weight.bytes.data() + (first + done) * DTypeSize(weight.dtype);
    if (weight.dtype == DType::kI8) {
      std::copy_n(reinterpret_cast<const int8_t*>(from), piece, values);
    } else {
      WidenToF32(weight.dtype, from, piece, values);
    }
    for (int64_t i = 0; i < piece; ++i) {
      if (values[i] != 0) entries.push_back({static_cast<int32_t>(column + done + i), values[i]});
    }
  }
}

void Entries::Read(int64_t row, std::vector<Entry>& entries) const {
  entries.clear();
  if (!weights_->index) return Append(row * columns_, columns_, 0, entries);
  const CompressedIndex& index = *weights_->index;
  const int64_t end = IntegerAt(index.indptr, row / block_rows_ + 1);
  for (int64_t i = IntegerAt(index.indptr, row / block_rows_); i < end; ++i) {
    Append((i * block_rows_ + row % block_rows_) * block_columns_, block_columns_,
           IntegerAt(index.indices, i) * block_columns_, entries);
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](Entry a, Entry b) { return a.column < b.column; });
  size_t kept = 0;
  for (const Entry& entry : entries) {
    if (kept > 0 && entries[kept - 1].column == entry.column) {
      entries[kept - 1].value += entry.value;
    } else {
      entries[kept++] = entry;
    }
  }
  entries.resize(kept);
}

}  // namespace lanewise
