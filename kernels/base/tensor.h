// Tensors as they cross every interface: a dtype, a shape and little-endian row-major bytes.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/base/dtype.h"
#include "kernels/base/half.h"

namespace lanewise {

static_assert(std::endian::native == std::endian::little, "tensor bytes are used in place");

inline constexpr int kMaxRank = 8;

using Shape = absl::InlinedVector<int64_t, kMaxRank>;

// Formats a shape as "[2, 3]". Axes beyond kMaxRank are elided.
std::string ShapeString(absl::Span<const int64_t> shape);

// Formats an element's position: "[1, 2]" for element 5 of shape [2, 3].
std::string PositionString(absl::Span<const int64_t> shape, int64_t element);

// The dtype that DTypeName calls `name`.
absl::StatusOr<DType> DTypeNamed(absl::string_view name);

absl::Status CheckRank(int64_t rank);

// The bytes that a tensor of this type and shape takes. Refuses negative axes, more than kMaxRank
// axes and overflow.
absl::StatusOr<int64_t> ByteSize(DType dtype, absl::Span<const int64_t> shape);

// Whether the shape has two axes, or is that of a 1x1 convolution's weight: two axes, followed by
// one or two of length 1.
bool IsMatrix(absl::Span<const int64_t> shape);

template <typename T>
constexpr DType DTypeOf() = delete;
// clang-format off
template <> constexpr DType DTypeOf<float>() { return DType::kF32; }
template <> constexpr DType DTypeOf<F16>() { return DType::kF16; }
template <> constexpr DType DTypeOf<BF16>() { return DType::kBF16; }
template <> constexpr DType DTypeOf<double>() { return DType::kF64; }
template <> constexpr DType DTypeOf<int8_t>() { return DType::kI8; }
template <> constexpr DType DTypeOf<uint8_t>() { return DType::kU8; }
template <> constexpr DType DTypeOf<int32_t>() { return DType::kI32; }
template <> constexpr DType DTypeOf<int64_t>() { return DType::kI64; }
// clang-format on

// A tensor that borrows its bytes, which must outlive it.
struct TensorView {
  DType dtype = DType::kF32;
  Shape shape;
  absl::string_view bytes;

  template <typename T>
  static TensorView Of(absl::Span<const T> values, Shape shape) {
    return {DTypeOf<T>(),
            std::move(shape),
            {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}};
  }

  int64_t elements() const { return static_cast<int64_t>(bytes.size()) / DTypeSize(dtype); }

  // Checks that the shape is legal and implies exactly these bytes.
  absl::Status Validate() const;
};

// Refuses a tensor that is malformed, or is not int32 or int64.
absl::Status CheckIntegers(const TensorView& tensor);
// Reads one element of a tensor that has passed CheckIntegers.
int64_t IntegerAt(const TensorView& tensor, int64_t index);

// A tensor that owns its bytes. They are a string so that they can move into and out of a protocol
// buffer without a copy.
struct Tensor {
  DType dtype = DType::kF32;
  Shape shape;
  std::string bytes;

  // `shape` must have passed ByteSize.
  static Tensor Zeros(DType dtype, Shape shape);
  // Like Zeros, but the bytes are arbitrary, so the caller must write all of them.
  static Tensor Unfilled(DType dtype, Shape shape);

  TensorView view() const { return {dtype, shape, bytes}; }

  // T must match the dtype.
  template <typename T>
  absl::Span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  template <typename T>
  absl::Span<T> mutable_values() {
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

}  // namespace lanewise
