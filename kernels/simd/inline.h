// Inlining is forced where a call would push vector registers through memory.
#pragma once

#define LANEWISE_INLINE inline __attribute__((always_inline))

// For a function that holds a hot loop: everything it calls, lambdas included, is inlined into it,
// and it keeps its own name in profiles and disassembly.
#define LANEWISE_HOT_LOOP __attribute__((flatten, noinline))
