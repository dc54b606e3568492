// Kernels for a norm along time: the mean and the spread of each channel, and their removal.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

// y = (x - mean) * factor + bias, each step rounded to f32. Rows lie one after another, and y may
// be x.
struct StandardizeArgs {
  const float* x;
  int64_t rows;
  int64_t columns;
  const float* norm;  // [3][columns]: the means, the factors and the biases.
  // Unless they are null, a Snake follows, with the same bits as SnakeArgs gives.
  const float* snake_frequency;
  const float* snake_gain;
  float* y;
};

struct MomentKernels {
  // For a short block of at least one row: writes each column's mean, and after those, each
  // column's sum of squared deviations from its mean.
  void (*summarize)(const float* x, int64_t rows, int64_t columns, float* summary);
  void (*standardize)(const StandardizeArgs& args);
};

const MomentKernels& MomentKernelsFor(Isa isa);

}  // namespace lanewise
