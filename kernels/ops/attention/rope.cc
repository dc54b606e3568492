#include "kernels/ops/attention/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/ops/shared/portable_math.h"

namespace lanewise {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr int kTerms = 32;

// The cosine and the sine of an angle, from the power series of e^(i angle).
void Turn(double angle, float& cosine, float& sine) {
  angle -= kTurn * std::round(angle / kTurn);
  double real = 1;
  double imaginary = 0;
  for (int n = kTerms; n >= 1; --n) {
    const double next = 1 - imaginary * angle / n;
    imaginary = real * angle / n;
    real = next;
  }
  cosine = static_cast<float>(real);
  sine = static_cast<float>(imaginary);
}

double Scaled(double frequency, const Llama3Scaling& scaling) {
  const double waves = scaling.original_positions * frequency / kTurn;
  const double kept = std::clamp(
      (waves - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor), 0.0,
      1.0);
  return frequency * (kept + (1 - kept) / scaling.factor);
}

}  // namespace

std::vector<double> RopeFrequencies(const Rope& rope, int64_t head_width) {
  const int64_t half = head_width / 2;
  std::vector<double> frequencies(half);
  for (int64_t i = 0; i < half; ++i) {
    frequencies[i] =
        PortableExp(-PortableLog(rope.theta) * static_cast<double>(i) / static_cast<double>(half));
    if (rope.llama3) frequencies[i] = Scaled(frequencies[i], *rope.llama3);
  }
  return frequencies;
}

void RopeTurns(absl::Span<const double> frequencies, int64_t position, float* turns) {
  for (size_t i = 0; i < frequencies.size(); ++i)
    Turn(frequencies[i] * static_cast<double>(position), turns[i], turns[frequencies.size() + i]);
}

}  // namespace lanewise
