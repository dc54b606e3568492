// The instance norm: each channel of a signal loses its mean over time, and gets a variance of 1.
#pragma once

#include "absl/status/statusor.h"
#include "kernels/graph/operator.h"

namespace lanewise::graph {

// The instance norm: gives each channel of `x` a mean of 0 and a variance of 1 over time, then
// multiplies it by `scale` and adds `bias`. `x` is [batch, channels, length], and not empty. The
// other two are plain, and broadcast to [batch, channels, 1]. It is defined in time_norm.cc.
absl::StatusOr<Value> NormalizedOverTime(const OperatorCall& call, Value& x, float epsilon,
                                         const Value& scale, const Value& bias);

}  // namespace lanewise::graph
