// A head-argmax input, checked against the heads' shape.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/base/tensor.h"
#include "kernels/ops/heads/heads.h"

namespace lanewise {

struct HeadsRequest {
  int64_t batch = 0;
  std::vector<int32_t> heads;
  std::vector<int32_t> banned;  // Distinct.
  int64_t top_k = 1;
  Shape output_shape;
};

// Checks everything but the values of x.
absl::StatusOr<HeadsRequest> CheckHeadsInput(const HeadsInput& input, const HeadShape& shape);

}  // namespace lanewise
