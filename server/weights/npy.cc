#include "server/weights/npy.h"

#include <algorithm>
#include <cstring>

#include "kernels/base/status_macros.h"
#include "server/weights/file.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

// Converts an array's bytes from the file's own order to little-endian and row-major.
std::string Normalise(const std::string& stored, const NpyHeader& header) {
  const int64_t size = DTypeSize(header.dtype);
  const Shape& shape = header.shape;
  const auto rank = static_cast<int>(shape.size());
  Shape strides(rank);
  for (int64_t i = 0, stride = size; i < rank; ++i) {
    const int64_t axis = header.fortran_order ? i : rank - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  std::string bytes(stored.size(), '\0');
  Shape position(rank);
  int64_t from = 0;
  for (char* to = bytes.data(); to != bytes.data() + bytes.size(); to += size) {
    std::memcpy(to, &stored[from], size);
    if (header.big_endian) std::reverse(to, to + size);
    for (int axis = rank - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++position[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return bytes;
}

absl::StatusOr<Tensor> ReadWhole(const fs::path& path) {
  LANEWISE_ASSIGN_OR_RETURN(const auto file, File::Open(path));
  LANEWISE_RETURN_IF_ERROR(file->CheckNotImpostor());
  LANEWISE_ASSIGN_OR_RETURN(const StoredTensor stored, OpenNpy(file));
  Tensor tensor = Tensor::Zeros(stored.dtype.value(), stored.shape);
  LANEWISE_RETURN_IF_ERROR(stored.read(0, std::ssize(tensor.bytes), tensor.bytes.data()));
  return tensor;
}

}  // namespace

absl::StatusOr<StoredTensor> OpenNpy(const std::shared_ptr<const File>& file) {
  LANEWISE_ASSIGN_OR_RETURN(const NpyHeader header, ReadNpyHeader(*file));
  LANEWISE_ASSIGN_OR_RETURN(const int64_t size, ByteSize(header.dtype, header.shape));
  const int64_t end = header.data_start + std::min(size, int64_t{1} << 62);
  LANEWISE_RETURN_IF_ERROR(file->CheckHolds(end));
  if (file->size() > end) {
    return Invalid("has ", file->size() - end, " bytes after its array; expected one array alone");
  }
  StoredTensor tensor = {
      .dtype = header.dtype, .dtype_name = DTypeName(header.dtype), .shape = header.shape};
  std::shared_ptr<const File> values = file;
  int64_t start = header.data_start;
  if (header.big_endian || header.fortran_order) {
    values = File::Deferred(size, [file, header, size]() -> absl::StatusOr<std::string> {
      std::string stored(size, '\0');
      LANEWISE_RETURN_IF_ERROR(file->Read(header.data_start, size, stored.data()));
      return Normalise(stored, header);
    });
    start = 0;
  }
  tensor.read = [values, start](int64_t offset, int64_t count, void* out) {
    return values->Read(start + offset, count, out);
  };
  return tensor;
}

absl::StatusOr<Tensor> ReadNpy(const fs::path& path) {
  return InContext(path.string(), ReadWhole(path));
}

absl::Status WriteNpy(const fs::path& path, const TensorView& tensor) {
  LANEWISE_RETURN_IF_ERROR(tensor.Validate());
  return ReplaceFile(path, {FormatNpyHeader(tensor.dtype, tensor.shape), tensor.bytes});
}

}  // namespace lanewise
