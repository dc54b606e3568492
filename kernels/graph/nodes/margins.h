// A node that adds rows at the ends of a signal, or takes some away: a pad or a slice along time.
#pragma once

#include <cstdint>

#include "kernels/graph/node.h"

namespace lanewise::graph {

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// The place in an axis of `length` that stands for a place outside it.
int64_t PlaceInside(PadMode mode, int64_t place, int64_t length);

struct Margins {
  int64_t length;  // Of the whole input.
  // Rows to add. Either neither is below zero, or neither is above it.
  int64_t before;
  int64_t after;
  PadMode mode = PadMode::kConstant;  // Not kWrap. A reflection must be shorter than the input.
  float filler = 0;
};

NodePtr MarginsNode(const Margins& margins);

}  // namespace lanewise::graph
