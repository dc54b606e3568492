// The angles of rotary position embeddings. They come from series of exactly rounded operations,
// since the C library's functions differ from machine to machine.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"

namespace lanewise {

// Llama 3 slows the long waves by `factor`, keeps the short ones, and blends between the two.
struct Llama3Scaling {
  double factor;
  double low_freq_factor;
  double high_freq_factor;  // Above the low one.
  double original_positions;
};

struct Rope {
  double theta = 10000;  // At least 1, as is a factor.
  std::optional<Llama3Scaling> llama3 = std::nullopt;
};

// In radians for each position, for each pair of a head's columns.
std::vector<double> RopeFrequencies(const Rope& rope, int64_t head_width);

// Writes a position's cosines, and then its sines.
void RopeTurns(absl::Span<const double> frequencies, int64_t position, float* turns);

}  // namespace lanewise
