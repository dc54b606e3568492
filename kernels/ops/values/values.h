// Checks and helpers that the ops with float inputs share.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

// "none" (or empty), "relu", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid" or "elu".
absl::StatusOr<Activation> ActivationNamed(absl::string_view name);
const char* ActivationName(Activation activation);

// The dtype of an op's output: `wanted` if given, and otherwise that of its input.
absl::StatusOr<DType> OutputType(std::optional<DType> wanted, DType input);

// A bias or a scale: `count` values with any number of axes of length 1, padded with zeros to
// `padded`. All zeros if it is absent.
absl::StatusOr<std::vector<float>> PerOutput(const std::optional<TensorView>& tensor, int64_t count,
                                             int64_t padded);

// `values`, from its element `first` on.
template <typename Values>
Values Skip(Values values, int64_t first) {
  if (values.data == nullptr) return values;
  // The cast only lets one expression serve both const and mutable data.
  values.data =
      const_cast<char*>(static_cast<const char*>(values.data)) + first * DTypeSize(values.dtype);
  return values;
}

}  // namespace lanewise
