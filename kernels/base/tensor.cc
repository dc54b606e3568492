#include "kernels/base/tensor.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "kernels/base/unfilled_string.h"

namespace lanewise {

std::string ShapeString(absl::Span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape.subspan(0, kMaxRank), ", "),
                      shape.size() > kMaxRank ? ", ...]" : "]");
}

std::string PositionString(absl::Span<const int64_t> shape, int64_t element) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return ShapeString(position);
}

absl::StatusOr<DType> DTypeNamed(absl::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name == DTypeName(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  return Invalid("got ", Quote(name), ", expected a dtype such as f32, f16 or bf16");
}

absl::Status CheckRank(int64_t rank) {
  if (rank <= kMaxRank) return absl::OkStatus();
  return Invalid("shape has ", rank, " axes, expected at most ", kMaxRank);
}

absl::StatusOr<int64_t> ByteSize(DType dtype, absl::Span<const int64_t> shape) {
  LANEWISE_RETURN_IF_ERROR(CheckRank(std::ssize(shape)));
  // Empty axes are left out of the product, so that no sub-product of a legal shape overflows.
  int64_t size = DTypeSize(dtype);
  for (const int64_t axis : shape) {
    if (axis < 0) return Invalid("shape ", ShapeString(shape), " has a negative axis");
    if (__builtin_mul_overflow(size, std::max<int64_t>(axis, 1), &size)) {
      return Invalid("shape ", ShapeString(shape), " overflows a 64-bit size");
    }
  }
  return std::find(shape.begin(), shape.end(), 0) == shape.end() ? size : 0;
}

absl::Status TensorView::Validate() const {
  LANEWISE_ASSIGN_OR_RETURN(const int64_t expected, ByteSize(dtype, shape));
  if (static_cast<int64_t>(bytes.size()) != expected) {
    return Invalid("got ", bytes.size(), " bytes, expected ", expected, " for ", DTypeName(dtype),
                   " ", ShapeString(shape));
  }
  return absl::OkStatus();
}

Tensor Tensor::Unfilled(DType dtype, Shape shape) {
  const int64_t size = ByteSize(dtype, shape).value();
  return {dtype, std::move(shape), UnfilledString(size)};
}

bool IsMatrix(absl::Span<const int64_t> shape) {
  return shape.size() >= 2 && shape.size() <= 4 &&
         std::all_of(shape.begin() + 2, shape.end(), [](int64_t n) { return n == 1; });
}

absl::Status CheckIntegers(const TensorView& tensor) {
  if (tensor.dtype == DType::kI32 || tensor.dtype == DType::kI64) return tensor.Validate();
  return Invalid("got ", DTypeName(tensor.dtype), ", expected int32 or int64");
}

int64_t IntegerAt(const TensorView& tensor, int64_t index) {
  const auto read = [&](auto value) -> int64_t {
    std::memcpy(&value, tensor.bytes.data() + index * sizeof(value), sizeof(value));
    return value;
  };
  return tensor.dtype == DType::kI32 ? read(int32_t{}) : read(int64_t{});
}

Tensor Tensor::Zeros(DType dtype, Shape shape) {
  const int64_t size = ByteSize(dtype, shape).value();
  return {dtype, std::move(shape), std::string(size, '\0')};
}

}  // namespace lanewise
