#include "kernels/base/floats.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/base/half.h"
#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr uint32_t kF32Exponent = 0x7F800000;
constexpr uint16_t kF16Exponent = 0x7C00;
constexpr uint16_t kBF16Exponent = 0x7F80;

template <typename T>
T ElementAt(const void* values, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(values) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void WidenAll(const void* values, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) out[i] = Widen(ElementAt<T>(values, i));
}

template <typename Bits>
std::optional<int64_t> FindFullExponent(const void* values, int64_t count, Bits exponent) {
  // A piece is tested without branches, so that the compiler vectorises the common case.
  constexpr int64_t kPiece = 1024;
  const auto full = [&](int64_t i) { return (ElementAt<Bits>(values, i) & exponent) == exponent; };
  for (int64_t begin = 0; begin < count; begin += kPiece) {
    const int64_t end = std::min(count, begin + kPiece);
    Bits any = 0;
    for (int64_t i = begin; i < end; ++i) any |= full(i) ? 1 : 0;
    if (any == 0) continue;
    while (!full(begin)) ++begin;
    return begin;
  }
  return std::nullopt;
}

template <typename Bits>
void ZeroWhereExponentIsZero(void* values, int64_t count, Bits exponent) {
  for (int64_t i = 0; i < count; ++i) {
    const Bits bits = ElementAt<Bits>(values, i);
    const Bits kept = (bits & exponent) == 0 ? 0 : bits;
    std::memcpy(static_cast<char*>(values) + i * sizeof(Bits), &kept, sizeof(Bits));
  }
}

}  // namespace

void WidenToF32(DType dtype, const void* values, int64_t count, float* out) {
  if (dtype == DType::kF32)
    std::copy_n(static_cast<const char*>(values), count * sizeof(float),
                reinterpret_cast<char*>(out));
  if (dtype == DType::kF16) WidenAll<F16>(values, count, out);
  if (dtype == DType::kBF16) WidenAll<BF16>(values, count, out);
}

std::optional<int64_t> FindNonFinite(DType dtype, const void* values, int64_t count) {
  if (dtype == DType::kF32) return FindFullExponent(values, count, kF32Exponent);
  return FindFullExponent(values, count, dtype == DType::kF16 ? kF16Exponent : kBF16Exponent);
}

absl::Status CheckFinite(const TensorView& tensor) {
  const std::optional<int64_t> at =
      FindNonFinite(tensor.dtype, tensor.bytes.data(), tensor.elements());
  if (!at) return absl::OkStatus();
  float value = 0;
  WidenToF32(tensor.dtype, tensor.bytes.data() + *at * DTypeSize(tensor.dtype), 1, &value);
  return Invalid("got ", std::isnan(value) ? "NaN" : "infinity", " at ",
                 PositionString(tensor.shape, *at), ", expected finite values");
}

absl::Status CheckFloats(const TensorView& tensor) {
  LANEWISE_RETURN_IF_ERROR(tensor.Validate());
  if (!WidensToF32(tensor.dtype))
    return Invalid("got ", DTypeName(tensor.dtype), ", expected f32, f16 or bf16");
  if (!tensor.bytes.empty() &&
      reinterpret_cast<uintptr_t>(tensor.bytes.data()) % DTypeSize(tensor.dtype) != 0) {
    return Invalid("the bytes are not aligned to their ", DTypeName(tensor.dtype), " elements");
  }
  return absl::OkStatus();
}

void ZeroSubnormals(DType dtype, void* values, int64_t count) {
  if (dtype == DType::kF32) ZeroWhereExponentIsZero(values, count, kF32Exponent);
  if (dtype == DType::kBF16) ZeroWhereExponentIsZero(values, count, kBF16Exponent);
}

std::optional<int64_t> NarrowToF32(const void* values, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = ElementAt<double>(values, i);
    out[i] = static_cast<float>(value);
    if (std::isinf(out[i]) && std::isfinite(value)) return i;
  }
  return std::nullopt;
}

absl::StatusOr<Tensor> NarrowToF32(const TensorView& tensor) {
  Tensor narrow = Tensor::Zeros(DType::kF32, tensor.shape);
  const std::optional<int64_t> at =
      NarrowToF32(tensor.bytes.data(), tensor.elements(), narrow.mutable_values<float>().data());
  if (!at) return narrow;
  return Invalid("the f64 value ", ElementAt<double>(tensor.bytes.data(), *at), " at ",
                 PositionString(tensor.shape, *at), " overflows f32");
}

}  // namespace lanewise
