#include "server/weights/stored_tensor.h"

#include <numeric>
#include <vector>

#include "kernels/base/floats.h"
#include "kernels/base/memory_meter.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

std::string StoredTensor::Describe() const {
  return absl::StrCat(Quote(name), " (", dtype_name, " ", ShapeString(shape), ")");
}

absl::Status StoredTensor::CheckNotTransposed(const std::string& layout) const {
  if (!was_transposed) return absl::OkStatus();
  return Invalid("got layout ", Quote(layout),
                 ", expected none: lanewise-convert has already transposed tensor ", Describe());
}

absl::StatusOr<DType> StoredTensor::FloatType() const {
  if (dtype == DType::kF64) return DType::kF32;
  if (dtype && WidensToF32(*dtype)) return *dtype;
  return Invalid("got tensor ", Describe(), ", expected f32, f16, bf16 or f64");
}

absl::Status StoredTensor::ReadFloats(int64_t first, int64_t count, void* out) const {
  LANEWISE_ASSIGN_OR_RETURN(const DType type, FloatType());
  if (dtype != DType::kF64) return read(first * DTypeSize(type), count * DTypeSize(type), out);
  std::vector<double> wide(count);
  LANEWISE_RETURN_IF_ERROR(read(first * 8, count * 8, wide.data()));
  if (const auto at = NarrowToF32(wide.data(), count, static_cast<float*>(out))) {
    return Invalid("the value ", wide[*at], " at ", PositionString(shape, first + *at),
                   " of tensor ", Describe(), " overflows f32");
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> StoredTensor::ReadAll() const {
  LANEWISE_ASSIGN_OR_RETURN(const DType type, FloatType());
  LANEWISE_RETURN_IF_ERROR(
      ScopedMemoryMeter::Charge(elements() * (dtype == DType::kF64 ? 12 : DTypeSize(type))));
  Tensor tensor = Tensor::Unfilled(type, shape);
  LANEWISE_RETURN_IF_ERROR(ReadFloats(0, elements(), tensor.bytes.data()));
  return tensor;
}

absl::StatusOr<Tensor> StoredTensor::ReadNumbers() const {
  if (!dtype) return Invalid("got tensor ", Describe(), ", expected integers or floats");
  if (dtype == DType::kF64) return ReadAll();
  LANEWISE_RETURN_IF_ERROR(ScopedMemoryMeter::Charge(bytes()));
  Tensor tensor = Tensor::Unfilled(*dtype, shape);
  LANEWISE_RETURN_IF_ERROR(read(0, std::ssize(tensor.bytes), tensor.bytes.data()));
  return tensor;
}

absl::Status StoredTensor::ReadAsF32(float* out) const {
  LANEWISE_ASSIGN_OR_RETURN(const Tensor tensor, ReadAll());
  WidenToF32(tensor.dtype, tensor.bytes.data(), elements(), out);
  return absl::OkStatus();
}

StoredTensor StoredTensor::Rows(int64_t first, int64_t count) const {
  StoredTensor part = *this;
  part.shape[0] = first;
  const int64_t start = part.elements() * DTypeSize(dtype.value_or(DType::kU8));
  part.shape[0] = count;
  part.read = [whole = read, start](int64_t offset, int64_t size, void* out) {
    return whole(start + offset, size, out);
  };
  return part;
}

int64_t StoredTensor::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace lanewise
