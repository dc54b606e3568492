// The element types that a tensor can have. tensor.h has the tensors themselves.
#pragma once

#include <cstdint>

namespace lanewise {

enum class DType : uint8_t {
  kF32,
  kF16,
  kBF16,
  kF64,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kBool,
};

inline constexpr int kDTypeCount = static_cast<int>(DType::kBool) + 1;

int64_t DTypeSize(DType dtype);

// "f32", "bf16", "int32" and so on.
const char* DTypeName(DType dtype);

// Whether `dtype` is f32, f16 or bf16: the types that widen to f32 exactly.
bool WidensToF32(DType dtype);

}  // namespace lanewise
