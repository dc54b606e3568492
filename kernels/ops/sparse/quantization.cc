#include "kernels/ops/sparse/quantization.h"

#include <cmath>
#include <limits>

#include "kernels/base/status_macros.h"

namespace lanewise {
namespace {

constexpr double kLeastFloat = std::numeric_limits<float>::min();
constexpr double kMostFloat = std::numeric_limits<float>::max();

absl::Status CheckZeroPoint(const char* name, std::optional<int64_t> point) {
  if (!point || (*point >= 0 && *point <= 255)) return absl::OkStatus();
  return Invalid(name, ": got ", *point, ", expected 0 to 255");
}

absl::Status CheckProducts(const OutputRule& rule, const PackedSparse& packed) {
  const bool requantises = rule.dtype == DType::kU8;
  for (const float weight_scale : {packed.least_scale, packed.most_scale}) {
    const float s = rule.x_scale * weight_scale;
    if (!std::isnormal(s) || (requantises && !std::isnormal(s / rule.y_scale))) {
      return Invalid("x_scale: got ", rule.x_scale, ", which times the weight scale ", weight_scale,
                     requantises ? absl::StrCat(" and over the y_scale ", rule.y_scale) : "",
                     " leaves the range of f32");
    }
  }
  if (requantises && packed.most_bias_per_scale / rule.x_scale > kMostFloat / 2) {
    return Invalid("x_scale: got ", rule.x_scale, ", in units of which the bias overflows f32");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckScale(const char* name, std::optional<double> scale) {
  if (!scale || (*scale >= kLeastFloat && *scale <= kMostFloat)) return absl::OkStatus();
  return Invalid(name, ": got ", *scale,
                 ", expected a positive, finite scale within the range of f32");
}

absl::Status Quantization::Check() const {
  LANEWISE_RETURN_IF_ERROR(CheckScale("x_scale", x_scale));
  LANEWISE_RETURN_IF_ERROR(CheckScale("y_scale", y_scale));
  LANEWISE_RETURN_IF_ERROR(CheckZeroPoint("x_zero_point", x_zero_point));
  return CheckZeroPoint("y_zero_point", y_zero_point);
}

Quantization Quantization::Or(const Quantization& defaults) const {
  return {x_scale ? x_scale : defaults.x_scale, x_zero_point ? x_zero_point : defaults.x_zero_point,
          y_scale ? y_scale : defaults.y_scale,
          y_zero_point ? y_zero_point : defaults.y_zero_point};
}

absl::StatusOr<OutputRule> ChooseRule(const Quantization& quantization, std::optional<DType> wanted,
                                      bool relu, const PackedSparse& packed) {
  const DType dtype = wanted.value_or(quantization.DefaultOutput());
  if (dtype == DType::kI32) {
    // Unless the caller asks for them, raw sums would be a surprise.
    if (!wanted && (relu || packed.has_bias || quantization.x_zero_point.value_or(0) != 0)) {
      return Invalid(
          "x_scale: missing, and needed to apply a bias, ReLU or zero point; for the raw sums, set "
          "output_dtype to int32");
    }
    return OutputRule{.dtype = dtype};
  }
  if (dtype != DType::kF32 && dtype != DType::kU8) {
    return Invalid("output_dtype: got ", DTypeName(dtype), ", expected int32, f32 or uint8");
  }
  const char* missing = !quantization.x_scale   ? "x_scale: missing"
                        : packed.scales.empty() ? "weight_scale: missing from the model"
                        : dtype == DType::kU8 && !quantization.y_scale ? "y_scale: missing"
                                                                       : nullptr;
  if (missing != nullptr) return Invalid(missing, ", and needed for ", DTypeName(dtype), " output");
  if (!wanted && dtype == DType::kF32 && quantization.y_zero_point) {
    return Invalid("y_scale: missing, though y_zero_point is given");
  }
  const OutputRule rule = {
      .dtype = dtype,
      .sum_factor = -static_cast<int32_t>(quantization.x_zero_point.value_or(0)),
      .x_scale = static_cast<float>(*quantization.x_scale),
      .y_scale = static_cast<float>(quantization.y_scale.value_or(1)),
      .y_zero_point = static_cast<int32_t>(quantization.y_zero_point.value_or(0)),
      .relu = relu};
  LANEWISE_RETURN_IF_ERROR(CheckProducts(rule, packed));
  return rule;
}

}  // namespace lanewise
