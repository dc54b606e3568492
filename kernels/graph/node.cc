#include "kernels/graph/node.h"

#include <algorithm>

#include "kernels/base/sizes.h"
#include "kernels/base/status_macros.h"

namespace lanewise::graph {

absl::StatusOr<Size> Node::SizeOf(absl::Span<const Size> inputs, bool /*ended*/) const {
  for (const Size& other : inputs) {
    if (other.width != inputs[0].width) return UnequalLengths(inputs[0].width, other.width);
  }
  return inputs[0];
}

Cost Node::CostOf(const NodeCall& call) const {
  const int64_t rows = Bounded({call.batch, call.result.range.size()});
  const int64_t width = std::max(call.inputs[0].width, call.result.width);
  return {.multiply_adds = Bounded({rows, weight_work()}) + Bounded({rows, width, kWorkPerFloat})};
}

absl::Status Node::RunTogether(absl::Span<const NodeCall> calls) const {
  for (const NodeCall& call : calls) LANEWISE_RETURN_IF_ERROR(Run(call));
  return absl::OkStatus();
}

int64_t Bounded(std::initializer_list<int64_t> factors) {
  return std::min(SaturatingProduct(factors), int64_t{1} << 46);
}

absl::Status UnequalLengths(int64_t one, int64_t other) {
  return Invalid("got values with ", one, " and ", other, " steps, expected equal lengths");
}

}  // namespace lanewise::graph
