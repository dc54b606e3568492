// Inlining is forced where a call would push vector registers through memory.
#pragma once

#if defined(LANEWISE_FREE_INLINING)

// Forced inlining is most of the time that a body takes to compile. So it is left to the compiler
// in the objects that have no vector registers to keep: the scalar set's, and unoptimised ones.
#define LANEWISE_INLINE inline
#define LANEWISE_HOT_LOOP
#define LANEWISE_INLINED

#else

#define LANEWISE_INLINE inline __attribute__((always_inline))

// For a function that holds a hot loop: everything it calls, lambdas included, is inlined into it,
// and it keeps its own name in profiles and disassembly.
#define LANEWISE_HOT_LOOP __attribute__((flatten, noinline))

// For the lambdas of a large tile. g++ 12 sometimes leaves one of them out of line in spite of
// LANEWISE_HOT_LOOP, and the tile's sums then go through memory.
#define LANEWISE_INLINED __attribute__((always_inline))

#endif
