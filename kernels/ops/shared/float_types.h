// From a run-time dtype to code for its type, inside a kernel body.
#pragma once

#include "kernels/base/dtype.h"
#include "kernels/base/half.h"
#include "kernels/simd/inline.h"

namespace lanewise::simd {
namespace {

// Calls body(pointer), with `data` as a pointer to float, F16 or BF16.
template <typename Body>
LANEWISE_INLINE auto WithFloats(DType dtype, const void* data, const Body& body) {
  if (dtype == DType::kF32) return body(static_cast<const float*>(data));
  if (dtype == DType::kF16) return body(static_cast<const F16*>(data));
  return body(static_cast<const BF16*>(data));
}

template <typename Body>
LANEWISE_INLINE auto WithFloats(DType dtype, void* data, const Body& body) {
  if (dtype == DType::kF32) return body(static_cast<float*>(data));
  if (dtype == DType::kF16) return body(static_cast<F16*>(data));
  return body(static_cast<BF16*>(data));
}

}  // namespace
}  // namespace lanewise::simd
