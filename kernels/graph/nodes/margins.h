// A node that adds rows at the ends of a signal, or takes some away: a pad or a slice along time.
#pragma once

#include <cstdint>

#include "kernels/graph/node.h"

namespace lanewise::graph {

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// Maps an index outside an axis of `length` to the index inside it that `mode` copies from.
int64_t PlaceInside(PadMode mode, int64_t place, int64_t length);

struct Margins {
  int64_t length;  // The length of the whole input.
  // Rows to add at each end. Negative counts remove rows, but one end cannot grow while the other
  // shrinks.
  int64_t before;
  int64_t after;
  PadMode mode = PadMode::kConstant;  // Not kWrap. A reflection must be shorter than the input.
  float filler = 0;
};

NodePtr MarginsNode(const Margins& margins);

}  // namespace lanewise::graph
