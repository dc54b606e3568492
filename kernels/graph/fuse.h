// Lets nodes take over the simple steps next to them, so that values are not written out between.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/graph/region.h"

namespace lanewise::graph {

// The signals keep their numbers, though some are then never made. `outputs` always are.
void Fuse(int64_t signals, const std::vector<int>& outputs, std::vector<WiredNode>& nodes);

}  // namespace lanewise::graph
