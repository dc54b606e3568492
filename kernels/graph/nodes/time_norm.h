// The instance norm: each channel of a signal loses its mean over time, and gets a variance of 1.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// `x` is [batch, channels, length], and not empty. The result is multiplied by `scale`, and `bias`
// is added. Those are plain, and broadcast to [batch, channels, 1].
absl::StatusOr<Value> NormalizedOverTime(const OperatorCall& call, Value& x, float epsilon,
                                         const Value& scale, const Value& bias);

}  // namespace lanewise::graph
