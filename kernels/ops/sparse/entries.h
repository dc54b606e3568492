// Reads the non-zero entries of a matrix, dense or compressed, a row at a time.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/sparse/sparse_rows.h"

namespace lanewise {

struct Entry {
  int32_t column;
  float value;
};

// It borrows the weights, which must outlive it.
class Entries {
 public:
  // Checks every shape, index and value.
  static absl::StatusOr<Entries> Of(const SparseWeights& weights);

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

  // Gives the row's entries in column order, with no column twice.
  void Read(int64_t row, std::vector<Entry>& entries) const;

 private:
  explicit Entries(const SparseWeights& weights) : weights_(&weights) {}

  absl::Status ReadDenseShape();
  absl::Status ReadIndex(const CompressedIndex& index);
  // Adds `count` adjacent stored values, from `first`, at columns from `column`.
  void Append(int64_t first, int64_t count, int64_t column, std::vector<Entry>& entries) const;

  const SparseWeights* weights_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t block_rows_ = 1;
  int64_t block_columns_ = 1;
};

}  // namespace lanewise
