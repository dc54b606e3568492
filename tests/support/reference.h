// Seeded data, and float formats worked out from their definitions. Shares no code with kernels/.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "kernels/base/tensor.h"
#include "kernels/ops/values/kernel_table.h"

namespace lanewise {

inline constexpr DType kFloatTypes[] = {DType::kF32, DType::kF16, DType::kBF16};

class Random {
 public:
  explicit Random(unsigned seed) : generator_(seed) {}

  // From `least` to `most`, both included.
  int Int(int least, int most) {
    return std::uniform_int_distribution<int>(least, most)(generator_);
  }
  float Gaussian() { return normal_(generator_); }
  std::vector<float> Gaussians(int64_t count, float deviation = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = deviation * Gaussian();
    return values;
  }

 private:
  std::mt19937 generator_;
  std::normal_distribution<float> normal_;
};

// Returns the value of a finite f16 or bf16 number from its bits.
inline float Decode16(DType dtype, uint16_t bits) {
  const int fraction_bits = dtype == DType::kF16 ? 10 : 7;
  const int bias = dtype == DType::kF16 ? 15 : 127;
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  const int significand =
      (bits & ((1 << fraction_bits) - 1)) | (exponent > 0 ? 1 << fraction_bits : 0);
  const float size =
      std::ldexp(static_cast<float>(significand), std::max(exponent, 1) - bias - fraction_bits);
  return bits >= 0x8000 ? -size : size;
}

// Returns the f16 or bf16 bits of `value`, rounded toward zero.
inline uint16_t Encode16(DType dtype, float value) {
  const auto top = static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
  if (dtype == DType::kBF16) return top;
  const float size = std::min(std::abs(value), 65504.0F);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  return (top & 0x8000) |
         (((exponent + 14) << 10) + static_cast<int>(std::ldexp(size, 10 - exponent)));
}

// Rounds `values`, in place, to what `dtype` holds, and returns them in that format.
inline Tensor RoundTo(DType dtype, std::vector<float>& values, const Shape& shape) {
  Tensor tensor = Tensor::Zeros(dtype, shape);
  for (size_t i = 0; i < values.size(); ++i) {
    if (dtype == DType::kF32) {
      tensor.mutable_values<float>().at(i) = values[i];
    } else {
      values[i] =
          Decode16(dtype, tensor.mutable_values<uint16_t>().at(i) = Encode16(dtype, values[i]));
    }
  }
  return tensor;
}

inline std::vector<float> ValuesOf(const Tensor& tensor) {
  if (tensor.dtype == DType::kF32)
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  std::vector<float> values;
  for (const uint16_t bits : tensor.values<uint16_t>())
    values.push_back(Decode16(tensor.dtype, bits));
  return values;
}

// The most that rounding `value` to `dtype` can change it by.
inline double RoundingOf(DType dtype, double value) {
  if (dtype == DType::kF16) return std::abs(value) * 0x1p-11 + 0x1p-25;
  return std::abs(value) * (dtype == DType::kF32 ? 0x1p-24 : 0x1p-8);
}

inline constexpr int kActivationCount = 8;

inline double Activated(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone:
      return x;
    case Activation::kRelu:
      return std::max(x, 0.0);
    case Activation::kGelu:
      return x * std::erfc(-x / std::sqrt(2.0)) / 2;
    case Activation::kGeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case Activation::kSilu:
      return x / (1 + std::exp(-x));
    case Activation::kTanh:
      return std::tanh(x);
    case Activation::kElu:
      return x < 0 ? std::expm1(x) : x;
    case Activation::kSigmoid:
      return 1 / (1 + std::exp(-x));
  }
  return NAN;
}

// How far an activation may be from Activated, as the docs promise.
inline double ActivationError(Activation activation, double x) {
  return activation == Activation::kSigmoid ? 2e-7 : 3e-7 * std::min(std::abs(x), 1e38);
}

// Returns the floats' bits, so that they can be compared exactly.
template <typename Floats>
std::vector<uint32_t> BitsOf(const Floats& values) {
  std::vector<uint32_t> bits;
  bits.reserve(values.size());
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

}  // namespace lanewise
