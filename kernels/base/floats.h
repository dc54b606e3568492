// Checks and conversions on arrays of floating-point values, for weights at load and for callers'
// inputs. The input arrays need no alignment.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/dtype.h"
#include "kernels/base/tensor.h"

namespace lanewise {

// Wherever a function here takes a `dtype`, it must be f32, f16 or bf16.

void WidenToF32(DType dtype, const void* values, int64_t count, float* out);

// The index of the first NaN or infinity, if there is one.
std::optional<int64_t> FindNonFinite(DType dtype, const void* values, int64_t count);

// Refuses a tensor that holds a NaN or an infinity, naming its position.
absl::Status CheckFinite(const TensorView& tensor);

// Refuses a tensor that is malformed, is not f32, f16 or bf16, or is not aligned to its elements.
absl::Status CheckFloats(const TensorView& tensor);

// Zeroes the values that would be subnormal as f32, which many CPUs multiply very slowly.
void ZeroSubnormals(DType dtype, void* values, int64_t count);

// Rounds f64 values to f32. Stops at the first finite one that is too large, and returns its index.
std::optional<int64_t> NarrowToF32(const void* values, int64_t count, float* out);

// Rounds a whole f64 tensor to f32. If a value is too large, the error names it and its position.
absl::StatusOr<Tensor> NarrowToF32(const TensorView& tensor);

}  // namespace lanewise
