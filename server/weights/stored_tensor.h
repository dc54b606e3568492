// A tensor in a weight file, read in pieces when it is wanted.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"

namespace lanewise {

struct StoredTensor {
  std::string name;
  std::optional<DType> dtype;  // Nothing for a type that no op reads, such as an 8-bit float.
  std::string dtype_name;
  Shape shape;
  int64_t number = 0;  // What the "*" stood for, if a pattern found it.
  // Reads a range of its little-endian, row-major bytes.
  std::function<absl::Status(int64_t offset, int64_t size, void* out)> read;
  // What lanewise-convert knew of it, as a JSON object, or else empty. That has the "op" and the
  // "options" of the layer whose weight it is, or "what" it is instead, or why it was "left_out".
  std::string record = {};
  // The record's "transposed": the source had [K, N], and this tensor is [N, K].
  bool was_transposed = false;
  // The key under which a model has found it, such as "dense.bias", or else empty.
  std::string key = {};

  // `"fc.weight" (f32 [8, 4])`
  std::string Describe() const;

  // Fails if lanewise-convert has already transposed the tensor. Call it when `layout` takes the
  // tensor as [K, N], since a square matrix would then give wrong answers with no other sign.
  absl::Status CheckNotTransposed(const std::string& layout) const;

  // The type that ReadFloats gives: f32, f16 or bf16 as stored, and f32 for f64.
  absl::StatusOr<DType> FloatType() const;
  // Reads `count` elements from element `first`. An f64 value too large for f32 is an error.
  absl::Status ReadFloats(int64_t first, int64_t count, void* out) const;
  // Reads all elements, as FloatType() or as f32.
  absl::StatusOr<Tensor> ReadAll() const;
  absl::Status ReadAsF32(float* out) const;
  // As ReadAll, but integers are read too, as they are.
  absl::StatusOr<Tensor> ReadNumbers() const;

  // Returns `count` rows from row `first` on, along the first axis. The tensor must not be a
  // scalar.
  StoredTensor Rows(int64_t first, int64_t count) const;

  int64_t elements() const;
  // The size of its values as they are stored, or 0 for a type that no op reads.
  int64_t bytes() const { return dtype ? elements() * DTypeSize(*dtype) : 0; }
};

}  // namespace lanewise
