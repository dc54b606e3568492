// What the byte products of byte_dots.h read and write.
#pragma once

#include <cstdint>

namespace lanewise {

// A tile is 16 rows, stored as groups of 16 columns. A group is 64-byte lines, each with four bytes
// for each row.
inline constexpr int64_t kByteTile = 16;

// The most rows of digits that one call takes.
inline constexpr int kMaxDigitRows = 32;

struct ByteDotArgs {
  const uint8_t* codes;  // The first tile.
  int64_t tiles;
  int64_t width;        // Padded.
  const int8_t* panel;  // From `interleave`.
  int digit_rows;
  int32_t* dots;  // [digit_rows, rounded up to even][dots_stride]
  int64_t dots_stride;
};

}  // namespace lanewise
