// The exact weights of a set of heads. A loader fills them piece by piece, so that a checkpoint is
// never in memory twice.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/aligned_buffer.h"
#include "kernels/base/dtype.h"
#include "kernels/base/sizes.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/heads/kernel_table.h"

namespace lanewise {

struct HeadShape {
  int64_t heads = 0;
  int64_t vocab = 0;
  int64_t width = 0;

  int64_t padded_vocab() const { return RoundUp(vocab, kHeadTile); }
  int64_t padded_width() const { return RoundUp(width, kHeadTile); }
};

// Stored as [heads][vocab][padded width] in the checkpoint's own dtype, with zeros as padding.
class HeadWeights {
 public:
  static constexpr int64_t kMaxHeads = int64_t{1} << 16;
  static constexpr int64_t kMaxVocab = int64_t{1} << 22;
  static constexpr int64_t kMaxWidth = int64_t{1} << 16;  // Keeps the screen's sums within int32.

  // All zeros, the bias too. `dtype` is f32, f16 or bf16.
  static absl::StatusOr<HeadWeights> Allocate(const HeadShape& shape, DType dtype);

  // A copy of a [vocab, width] or [heads, vocab, width] tensor.
  static absl::StatusOr<HeadWeights> FromTensor(const TensorView& tensor);

  // `values` is [count][width], in this object's dtype.
  void SetRows(int64_t head, int64_t first, int64_t count, const void* values);
  // `values` is [count][vocab], in this object's dtype.
  void SetColumns(int64_t head, int64_t first, int64_t count, const void* values);
  float* mutable_bias(int64_t head) { return bias_.as<float>() + head * shape_.vocab; }

  // Refuses NaN and infinity, naming the place, and zeroes subnormal weights.
  absl::Status Seal();

  const HeadShape& shape() const { return shape_; }
  DType dtype() const { return dtype_; }
  const void* row(int64_t head, int64_t index) const { return RowAddress(head, index); }
  const float* bias(int64_t head) const { return bias_.as<float>() + head * shape_.vocab; }
  int64_t bytes() const { return values_.size() + bias_.size(); }

 private:
  HeadWeights() = default;

  char* RowAddress(int64_t head, int64_t index) const {
    return values_.as<char>() + (head * shape_.vocab + index) * row_bytes_;
  }

  HeadShape shape_;
  DType dtype_ = DType::kF32;
  int64_t row_bytes_ = 0;
  AlignedBuffer values_;
  AlignedBuffer bias_;
};

}  // namespace lanewise
