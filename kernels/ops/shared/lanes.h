// Vectors of f32 or f64, as wide as the instruction set's own, for ops that serve both types. They
// are the compiler's vector extension, so arithmetic and comparisons are plain operators.
#pragma once

#include "kernels/base/dtype.h"
#include "kernels/simd/simd.h"

namespace lanewise::simd {
namespace {

template <typename T, int kBytes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ ignores the attribute on an alias.
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <typename T, int kBytes = kVectorBytes>
using Vec = typename VectorOf<T, kBytes>::Type;

template <typename T>
inline constexpr int64_t kLanesOf = kVectorBytes / sizeof(T);
template <typename T>
inline constexpr int64_t kLineOf = 64 / sizeof(T);  // kParts vectors.

// Calls body(a zero of that type).
template <typename Body>
LANEWISE_INLINE void WithF32OrF64(DType dtype, const Body& body) {
  dtype == DType::kF32 ? body(0.0F) : body(0.0);
}

template <typename T>
LANEWISE_INLINE Vec<T> Repeat(T value) {
  return value - Vec<T>{};  // Adding would lose the sign of -0.
}

template <typename T>
LANEWISE_INLINE Vec<T> LoadLanes(const T* from) {
  Vec<T> v;
  __builtin_memcpy(&v, from, sizeof(v));
  return v;
}
// Fewer than a vector. The other lanes are zero.
template <typename T>
LANEWISE_INLINE Vec<T> LoadLanes(const T* from, int64_t count) {
  T some[kLanesOf<T>] = {};
  CopyFew<kLanesOf<T>>(from, count, some);
  return LoadLanes(some);
}

// IEEE 754's minimum: NaN if either is, and -0 below +0. The two choices differ only for zeros and
// for NaN, and then the union of their bits is right.
template <typename Vector>
LANEWISE_INLINE Vector Smaller(Vector a, Vector b) {
  using Bits = decltype(a < b);
  return Vector(Bits(a < b ? a : b) | Bits(b < a ? b : a));
}
// IEEE 754's maximum. The sign bit is set only if both choices have it, so +0 is above -0.
template <typename Vector>
LANEWISE_INLINE Vector Larger(Vector a, Vector b) {
  using Bits = decltype(a < b);
  const auto one = Bits(a > b ? a : b);
  const auto other = Bits(b > a ? b : a);
  const auto sign = Bits(-Vector{});
  return Vector((one & other) | ((one | other) & ~sign));
}

}  // namespace
}  // namespace lanewise::simd
