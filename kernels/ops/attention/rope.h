// The angles of rotary position embeddings. They come from series of exactly rounded operations,
// since the C library's functions differ from machine to machine.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"

namespace lanewise {

// Llama 3's scaling for long contexts. It divides low frequencies by `factor`, keeps high ones, and
// blends those between.
struct Llama3Scaling {
  double factor;
  double low_freq_factor;
  double high_freq_factor;  // Must be above low_freq_factor.
  double original_positions;
};

struct Rope {
  double theta = 10000;  // Must be at least 1, as must Llama3Scaling::factor.
  std::optional<Llama3Scaling> llama3 = std::nullopt;
};

// For each pair of a head's columns: the angle, in radians, by which it turns from one position to
// the next.
std::vector<double> RopeFrequencies(const Rope& rope, int64_t head_width);

// Writes the cosines of a position's angles to `turns`, and then their sines.
void RopeTurns(absl::Span<const double> frequencies, int64_t position, float* turns);

}  // namespace lanewise
