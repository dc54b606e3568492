#include "kernels/ops/heads/head_weights.h"

#include <cstring>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

absl::Status CheckAxis(const char* what, int64_t size, int64_t most) {
  if (size >= 1 && size <= most) return absl::OkStatus();
  return Invalid("got ", size, " ", what, ", expected 1 to ", most);
}

template <size_t kSize>
void Gather(const char* from, int64_t stride, int64_t count, char* to) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * stride * kSize, kSize);
}

}  // namespace

absl::StatusOr<HeadWeights> HeadWeights::Allocate(const HeadShape& shape, DType dtype) {
  if (!WidensToF32(dtype)) {
    return Invalid("got ", DTypeName(dtype), " weights, expected f32, f16 or bf16");
  }
  LANEWISE_RETURN_IF_ERROR(CheckAxis("heads", shape.heads, kMaxHeads));
  LANEWISE_RETURN_IF_ERROR(CheckAxis("rows in a head", shape.vocab, kMaxVocab));
  LANEWISE_RETURN_IF_ERROR(CheckAxis("columns", shape.width, kMaxWidth));
  HeadWeights weights;
  weights.shape_ = shape;
  weights.dtype_ = dtype;
  weights.row_bytes_ = shape.padded_width() * DTypeSize(dtype);
  const int64_t rows = shape.heads * shape.vocab;
  LANEWISE_ASSIGN_OR_RETURN(weights.values_, AlignedBuffer::Allocate(rows * weights.row_bytes_));
  LANEWISE_ASSIGN_OR_RETURN(weights.bias_, AlignedBuffer::Allocate(rows * sizeof(float)));
  return weights;
}

absl::StatusOr<HeadWeights> HeadWeights::FromTensor(const TensorView& tensor) {
  LANEWISE_RETURN_IF_ERROR(tensor.Validate());
  const size_t rank = tensor.shape.size();
  if (rank != 2 && rank != 3) {
    return Invalid("got shape ", ShapeString(tensor.shape), ", expected [V, D] or [H, V, D]");
  }
  const HeadShape shape = {rank == 3 ? tensor.shape[0] : 1, tensor.shape[rank - 2],
                           tensor.shape[rank - 1]};
  LANEWISE_ASSIGN_OR_RETURN(HeadWeights weights, Allocate(shape, tensor.dtype));
  weights.SetRows(0, 0, shape.heads * shape.vocab, tensor.bytes.data());
  return weights;
}

void HeadWeights::SetRows(int64_t head, int64_t first, int64_t count, const void* values) {
  const int64_t size = shape_.width * DTypeSize(dtype_);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(RowAddress(head, first + i), static_cast<const char*>(values) + i * size, size);
  }
}

void HeadWeights::SetColumns(int64_t head, int64_t first, int64_t count, const void* values) {
  const int64_t size = DTypeSize(dtype_);
  const auto gather = size == 4 ? Gather<4> : Gather<2>;
  for (int64_t i = 0; i < shape_.vocab; ++i) {
    gather(static_cast<const char*>(values) + i * size, shape_.vocab, count,
           RowAddress(head, i) + first * size);
  }
}

absl::Status HeadWeights::Seal() {
  for (int64_t head = 0; head < shape_.heads; ++head) {
    if (const auto at = FindNonFinite(DType::kF32, bias(head), shape_.vocab)) {
      return Invalid("the bias of head ", head, ", row ", *at, " is NaN or infinite");
    }
    for (int64_t i = 0; i < shape_.vocab; ++i) {
      if (const auto at = FindNonFinite(dtype_, row(head, i), shape_.width)) {
        return Invalid("the weight at head ", head, ", row ", i, ", column ", *at,
                       " is NaN or infinite");
      }
      ZeroSubnormals(dtype_, RowAddress(head, i), shape_.width);
    }
  }
  return absl::OkStatus();
}

}  // namespace lanewise
