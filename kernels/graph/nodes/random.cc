// Random values. They follow from the call's seed, the operator, and each value's place.
#include <bit>

#include "kernels/base/mix.h"
#include "kernels/graph/operator.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise::graph {

absl::StatusOr<Operator> MakeRandomNormalLike(Setup& setup) {
  const DType dtype = setup.output_types[0] = setup.Type("dtype").value_or(setup.type(0));
  if (dtype != DType::kF32) setup.Lack(absl::StrCat("a result of ", DTypeName(dtype)));
  const float mean = setup.Get<float>("mean").value_or(0);
  const float scale = setup.Get<float>("scale").value_or(1);
  const auto own_seed = std::bit_cast<uint32_t>(setup.Get<float>("seed").value_or(0));
  const auto run = [=](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(float* y, call.NewOutputOf<float>(call.in(0).shape));
    const int64_t count = call.in(0).elements();
    MathKernelsFor(call.isa()).normal(Mix(call.random_key ^ own_seed), count, y);
    for (int64_t i = 0; i < count; ++i) y[i] = y[i] * scale + mean;
    return absl::OkStatus();
  };
  return Operator{.run = run, .reads_only_shapes = true, .random = true};
}

}  // namespace lanewise::graph
