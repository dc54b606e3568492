// The header of NumPy's npy format: magic, version, length, and a Python dict such as
// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "server/weights/file.h"

namespace lanewise {

inline constexpr char kNpyMagic[] = "\x93NUMPY";

struct NpyHeader {
  DType dtype = DType::kF32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t data_start = 0;
};

// Versions 1 to 3. NumPy has no bf16, and saves ml_dtypes.bfloat16 as "V2", which is read as that.
absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file);

// Everything that comes before the bytes of a row-major tensor.
std::string FormatNpyHeader(DType dtype, const Shape& shape);

}  // namespace lanewise
