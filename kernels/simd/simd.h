// The vector vocabulary, for the instruction set that this translation unit is compiled for.
// scalar.h defines what each word means; the other headers give the same bits, faster.
//
// An inline function compiled with, say, -mavx512f is a weak symbol that the linker may hand to
// code running on an older CPU. So everything here is in an anonymous namespace, and a kernel body
// includes no STL or Abseil code.
#pragma once

#include <cstdint>

#include LANEWISE_SIMD_HEADER

namespace lanewise::simd {
namespace {

inline constexpr int kVectorBytes = 4 * kLanes;

// A sum that runs across lanes is kept in 16 logical lanes on every instruction set.
inline constexpr int kLogicalLanes = 16;
inline constexpr int kParts = kLogicalLanes / kLanes;

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
  constexpr operator int() const { return kValue; }  // NOLINT(google-explicit-constructor)
};

// Calls body(Constant<0>) to body(Constant<kCount - 1>). Arrays indexed this way stay in registers.
template <int kCount, typename Body>
LANEWISE_INLINE void Unroll(const Body& body) {
  if constexpr (kCount > 0) {
    Unroll<kCount - 1>(body);
    body(Constant<kCount - 1>{});
  }
}

// Calls body(Constant<count>) for a run-time count from 1 to kMax.
template <int kMax, typename Body>
LANEWISE_INLINE void WithConstant(int64_t count, const Body& body) {
  if (count == kMax) {
    body(Constant<kMax>{});
  } else if constexpr (kMax > 1) {
    WithConstant<kMax - 1>(count, body);
  }
}

constexpr int64_t Least(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t Most(int64_t a, int64_t b) { return a > b ? a : b; }

// Copies fewer than kBelow elements in pieces of constant size, so without a call.
template <int kBelow, typename T>
LANEWISE_INLINE void CopyFew(const T* from, int64_t count, T* to) {
  if constexpr (kBelow > 1) {
    constexpr int kPiece = kBelow / 2;
    const int64_t at = count & -kBelow;
    if ((count & kPiece) != 0) __builtin_memcpy(to + at, from + at, kPiece * sizeof(T));
    CopyFew<kPiece>(from, count, to);
  }
}

// These touch only `count` elements, at most kLanes. The other lanes load as zero.
template <typename T>
LANEWISE_INLINE F32 LoadSome(const T* from, int64_t count) {
  if (count == kLanes) return Load(from);
  T some[kLanes] = {};
  CopyFew<kLanes>(from, count, some);
  return Load(some);
}
template <typename Vector, typename T>
LANEWISE_INLINE void StoreSome(Vector v, T* to, int64_t count) {
  if (count == kLanes) return Store(v, to);
  T all[kLanes];
  Store(v, all);
  CopyFew<kLanes>(all, count, to);
}

template <typename T>
LANEWISE_INLINE F32 LoadSome(const T* from, Constant<kLanes> /*count*/) {
  return Load(from);
}
template <typename Vector, typename T>
LANEWISE_INLINE void StoreSome(Vector v, T* to, Constant<kLanes> /*count*/) {
  Store(v, to);
}

template <typename Vector>  // Bytes. `count` is at most kVectorBytes.
LANEWISE_INLINE void StoreSomeBytes(Vector v, uint8_t* to, int64_t count) {
  uint8_t all[kVectorBytes];
  __builtin_memcpy(count == kVectorBytes ? to : all, &v, kVectorBytes);
  if (count < kVectorBytes) CopyFew<kVectorBytes>(all, count, to);
}

// Calls body(column, count) across a row. Whole vectors get a constant count.
template <typename Body>
LANEWISE_INLINE void AcrossRow(int64_t columns, const Body& body) {
  int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) body(column, Constant<kLanes>{});
  if (column < columns) body(column, columns - column);
}

#if !defined(LANEWISE_SIMD_HAS_LOADED_ONCE)
// For a vector that comes from memory and is used several times.
template <typename Vector>
LANEWISE_INLINE Vector LoadedOnce(Vector v) {
  return v;
}
#endif

#if !defined(LANEWISE_SIMD_HAS_ACCUMULATE)
// MulAdd, for a sum that should keep its register.
LANEWISE_INLINE void Accumulate(F32 a, F32 b, F32& sum) { sum = MulAdd(a, b, sum); }
#endif

#if !defined(LANEWISE_SIMD_HAS_INTERLEAVE_BYTES)
// Lane i is byte i of each of row(0) to row(3). Each row is read before the next is asked for.
template <typename Row>
LANEWISE_INLINE Bytes InterleaveBytes(const Row& row) {
  I32 quads = Load(row(0));
  Unroll<3>([&](auto i) { quads = Add(quads, ShiftLeft<8 * (i + 1)>(Load(row(i + 1)))); });
  return __builtin_bit_cast(Bytes, quads);
}
#endif

#if !defined(LANEWISE_SIMD_HAS_QUAD_TABLE)
// GatherQuads from one table many times. All kQuads, a power of two from 32, must be readable.
template <int kQuads>
class QuadTable {
 public:
  LANEWISE_INLINE explicit QuadTable(const uint8_t* quads) : quads_(quads) {}
  LANEWISE_INLINE Bytes Pick(const uint8_t* which) const { return GatherQuads(quads_, which); }

 private:
  const uint8_t* quads_;
};
#endif

#if !defined(LANEWISE_SIMD_HAS_LOAD_RUN)
// Adjacent vectors. It may touch the cache line after the last whole one that it reads.
template <int kCount>
LANEWISE_INLINE void LoadRun(const float* from, F32 (&vectors)[kCount]) {
  Unroll<kCount>([&](auto i) { vectors[i] = Load(from + i * kLanes); });
}
#endif

// The fixed tree: logical lane i takes lane i + 8, then i + 4, then i + 2, then i + 1.
template <int kCount>
LANEWISE_INLINE float ReduceAddParts(const F32 (&parts)[kCount]) {
  if constexpr (kCount == 1) {
    return ReduceAdd(parts[0]);
  } else {
    F32 halves[kCount / 2];
    Unroll<kCount / 2>([&](auto i) { halves[i] = Add(parts[i], parts[i + kCount / 2]); });
    return ReduceAddParts(halves);
  }
}

// Byte dot products of kLanes rows with kQueries queries, 16 columns at a time. An instruction set
// with a matrix instruction defines its own BatchDot with the same members.
struct SingleDot {
  static constexpr int kQueries = 1;
  using Sums = I32;  // kQueries registers.

  static LANEWISE_INLINE Sums Zero() { return ZeroI32(); }
  // Copies 16 columns of each query, `stride` apart, into the order that Multiply reads.
  static LANEWISE_INLINE void Interleave(const int8_t* queries, int64_t /*stride*/, int8_t* out) {
    __builtin_memcpy(out, queries, 16);
  }
  // Reorders the rows from DotQuads' layout into the one that Multiply takes.
  static LANEWISE_INLINE void Arrange(Bytes (&/*rows*/)[4]) {}
  // Adds the products of 16 columns. With kWeights, the rows are int8 weights, not 6-bit codes.
  template <bool kWeights>
  static LANEWISE_INLINE Sums Multiply(Sums sums, const Bytes (&rows)[4], const int8_t* queries) {
#if defined(LANEWISE_SIMD_HAS_FLIPPED_DOT)
    static_assert(!kWeights);
#else
    if constexpr (kWeights) return DotWeightQuads(sums, rows, queries);
#endif
    return DotQuads(sums, rows, queries);
  }
  // Writes kLanes sums for each query, `stride` apart.
  static LANEWISE_INLINE void Write(Sums sums, int32_t* out, int64_t /*stride*/) {
    Store(sums, out);
  }
};

#if !defined(LANEWISE_SIMD_HAS_BATCH_DOT)
using BatchDot = SingleDot;
#endif

// The same pointer, but the compiler cannot tell, so it loads through it again instead of keeping
// earlier loads in registers that it does not have.
template <typename T>
LANEWISE_INLINE const T* Opaque(const T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// Never faults, wherever `base + offset` points.
template <int kLocality>
LANEWISE_INLINE void Prefetch(const void* base, int64_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<intptr_t>(base) + offset), 0,
                     kLocality);
  asm volatile(
      "");  // Or g++ finds that a lambda which only prefetches has no effect, and drops it.
}
LANEWISE_INLINE void PrefetchToL1(const void* base, int64_t offset) { Prefetch<3>(base, offset); }
LANEWISE_INLINE void PrefetchToL2(const void* base, int64_t offset) { Prefetch<2>(base, offset); }

}  // namespace
}  // namespace lanewise::simd
