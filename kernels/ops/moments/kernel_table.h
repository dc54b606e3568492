// Kernels for a norm along time. One finds each channel's mean and variance, and the other
// normalises the channel with them. kernels/graph/nodes/time_norm.cc runs both.
#pragma once

#include <cstdint>

namespace lanewise {

enum class Isa : uint8_t;

// y = (x - mean) * factor + bias, rounded to f32 after each operation. Rows have no gaps between
// them, and y may be x.
struct StandardizeArgs {
  const float* x;
  int64_t rows;
  int64_t columns;
  const float* norm;  // [3][columns]: the means, the factors and the biases.
  // If these are set, a Snake is applied to y, with the same bits as the kernel of SnakeArgs gives.
  const float* snake_frequency;
  const float* snake_gain;
  float* y;
};

struct MomentKernels {
  // Summarises a short block of at least one row. It writes each column's mean, and after those,
  // each column's sum of squared deviations from its mean.
  void (*summarize)(const float* x, int64_t rows, int64_t columns, float* summary);
  void (*standardize)(const StandardizeArgs& args);
};

const MomentKernels& MomentKernelsFor(Isa isa);

}  // namespace lanewise
