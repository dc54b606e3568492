// The scales and zero points of a sparse layer's input and output.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/base/dtype.h"
#include "kernels/ops/sparse/packing.h"

namespace lanewise {

absl::Status CheckScale(const char* name, std::optional<double> scale);

// A uint8 value q stands for (q - zero_point) * scale. Scales are used as f32.
struct Quantization {
  // Refuses a value out of range, by name.
  absl::Status Check() const;
  // Returns these values, with `defaults` for those that are absent.
  Quantization Or(const Quantization& defaults) const;
  DType DefaultOutput() const { return y_scale ? DType::kU8 : x_scale ? DType::kF32 : DType::kI32; }

  std::optional<double> x_scale = std::nullopt;
  std::optional<int64_t> x_zero_point = std::nullopt;  // By default 0.
  std::optional<double> y_scale = std::nullopt;
  std::optional<int64_t> y_zero_point = std::nullopt;
};

// `quantization` must have passed Check. Refuses a missing scale, and scales whose products leave
// f32.
absl::StatusOr<OutputRule> ChooseRule(const Quantization& quantization, std::optional<DType> wanted,
                                      bool relu, const PackedSparse& packed);

}  // namespace lanewise
