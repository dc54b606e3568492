// Loops that do nothing but read memory or multiply, and so show the CPU's peak speed at each.
// roofline.h runs them.
#pragma once

#include <cstdint>

namespace lanewise {

struct ProbeKernels {
  // Reads `size` bytes in several streams. The result means nothing: it keeps the compiler from
  // removing the reads.
  int32_t (*read)(const char* bytes, int64_t size);
  // Each returns how many multiply-adds it did.
  int64_t (*multiply_floats)(int64_t rounds);
  int64_t (*multiply_bytes)(int64_t rounds);
};

}  // namespace lanewise
