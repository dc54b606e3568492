// Finds an op's kernel table for an instruction set.
//
// CMake compiles an op's kernel body once for each set, with LANEWISE_ISA naming the set. For a
// table type T, each of those objects exports one constant, lanewise::<set>::kT, and nothing else.
//
// Some sets add nothing to the one before them but dot products of bytes. Only the bodies that use
// such products are compiled for them, and the other ops run the earlier set's code.
#pragma once

#include "kernels/isa/isa.h"

// Each list has the newest set first.
#if defined(LANEWISE_NO_LATER_ISAS) && defined(__x86_64__)
#define LANEWISE_FOR_EACH_BYTE_DOT_ISA(X, Table)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, avx2, kAvx2)
#elif defined(__x86_64__)
#define LANEWISE_FOR_EACH_BYTE_DOT_ISA(X, Table) X(Table, avx512vnni, kAvx512Vnni)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, avx512, kAvx512) X(Table, avx2, kAvx2)
#elif defined(LANEWISE_NO_LATER_ISAS)
#define LANEWISE_FOR_EACH_BYTE_DOT_ISA(X, Table)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, neon, kNeon)
#else
#define LANEWISE_FOR_EACH_BYTE_DOT_ISA(X, Table) \
  X(Table, neoni8mm, kNeonI8mm) X(Table, neondot, kNeonDot)
#define LANEWISE_FOR_EACH_VECTOR_ISA(X, Table) X(Table, neon, kNeon)
#endif

#define LANEWISE_FOR_EACH_ISA(X, Table) \
  LANEWISE_FOR_EACH_BYTE_DOT_ISA(X, Table) LANEWISE_FOR_EACH_VECTOR_ISA(X, Table)

#define LANEWISE_DECLARE_TABLE(Table, set, enumerator) \
  namespace set {                                      \
  extern const Table k##Table;                         \
  }

#define LANEWISE_MATCH_TABLE(Table, set, enumerator) \
  if (isa >= Isa::enumerator) return set::k##Table;

#define LANEWISE_DISPATCH_AMONG(FOR_EACH_SET, Table) \
  LANEWISE_DECLARE_TABLE(Table, scalar, kScalar)     \
  FOR_EACH_SET(LANEWISE_DECLARE_TABLE, Table)        \
  const Table& Table##For(Isa isa) {                 \
    FOR_EACH_SET(LANEWISE_MATCH_TABLE, Table)        \
    return scalar::k##Table;                         \
  }

// Defines the function `const Table& TableFor(Isa)`, such as ConvKernelsFor. Use it once for each
// table type, in namespace lanewise. The function's argument must pass CheckSupported.
#define LANEWISE_DEFINE_DISPATCH(Table) LANEWISE_DISPATCH_AMONG(LANEWISE_FOR_EACH_VECTOR_ISA, Table)

// The same, for a body that multiplies bytes. CMake looks for this macro when it configures, and
// then compiles the op's body for those sets too.
#define LANEWISE_DEFINE_BYTE_DOT_DISPATCH(Table) \
  LANEWISE_DISPATCH_AMONG(LANEWISE_FOR_EACH_ISA, Table)
