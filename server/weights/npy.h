// NumPy's file formats: npy, which holds one array, and npz, which holds several.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/tensor.h"
#include "server/weights/file.h"
#include "server/weights/stored_tensor.h"

namespace lanewise {

// An npy file starts with this magic, a version, a length, and a Python dict such as {'descr':
// '<f4', 'fortran_order': False, 'shape': (2, 3), }
inline constexpr char kNpyMagic[] = "\x93NUMPY";

struct NpyHeader {
  DType dtype = DType::kF32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t data_start = 0;
};

// Reads a header of version 1 to 3. NumPy has no bf16, and saves ml_dtypes.bfloat16 as "V2", which
// is read as that.
absl::StatusOr<NpyHeader> ReadNpyHeader(const File& file);

// Everything that comes before the bytes of a row-major tensor.
std::string FormatNpyHeader(DType dtype, const Shape& shape);

// Reads an npy file's header, and returns its tensor, which has no name. Either byte order and
// either axis order will do.
absl::StatusOr<StoredTensor> OpenNpy(const std::shared_ptr<const File>& file);

// Errors from these two name the path.
absl::StatusOr<Tensor> ReadNpy(const std::filesystem::path& path);
// Replaces a regular file whole or not at all.
absl::Status WriteNpy(const std::filesystem::path& path, const TensorView& tensor);

// An npz file is a zip archive of npy files. StartsAsNpz recognises one from its first
// kNpzStartBytes, by the name of its first member.
inline constexpr int64_t kNpzStartBytes = 1024;
bool StartsAsNpz(absl::string_view start);

// Lists an npz file's members. Each is inflated when it is first read. One that is not an array of
// numbers, such as a string, has no dtype, and reads as its whole npy file.
absl::StatusOr<std::vector<StoredTensor>> OpenNpz(const std::shared_ptr<const File>& file);

}  // namespace lanewise
