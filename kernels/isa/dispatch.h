// Finds an op's kernel table for an instruction set.
//
// CMake compiles an op's kernel body once for each set, with LANEWISE_ISA naming the set. For a
// table type T, each of those objects exports one constant, lanewise::<set>::kT, and nothing else.
#pragma once

#include "kernels/isa/isa.h"

#if defined(LANEWISE_NO_LATER_ISAS) && defined(__x86_64__)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, avx2, kAvx2)
#elif defined(LANEWISE_NO_LATER_ISAS)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, neon, kNeon)
#elif defined(__x86_64__)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) \
  X(Table, avx2, kAvx2) X(Table, avx512, kAvx512) X(Table, avx512vnni, kAvx512Vnni)
#else
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) \
  X(Table, neon, kNeon) X(Table, neondot, kNeonDot) X(Table, neoni8mm, kNeonI8mm)
#endif

#define LANEWISE_DECLARE_TABLE(Table, set, enumerator) \
  namespace set {                                      \
  extern const Table k##Table;                         \
  }

#define LANEWISE_MATCH_TABLE(Table, set, enumerator) \
  if (isa == Isa::enumerator) return set::k##Table;

// Defines the function `const Table& TableFor(Isa)`, such as ConvKernelsFor. Use it once for each
// table type, in namespace lanewise. The function's argument must pass CheckSupported.
#define LANEWISE_DEFINE_DISPATCH(Table)                       \
  LANEWISE_DECLARE_TABLE(Table, scalar, kScalar)              \
  LANEWISE_FOR_EACH_VECTOR_ISA(LANEWISE_DECLARE_TABLE, Table) \
  const Table& Table##For(Isa isa) {                          \
    LANEWISE_FOR_EACH_VECTOR_ISA(LANEWISE_MATCH_TABLE, Table) \
    return scalar::k##Table;                                  \
  }
