// ONNX's random operators. A value follows from the call's seed, the operator and the value's
// index, so a seed always gives the same bits.
#include <bit>

#include "kernels/base/mix.h"
#include "kernels/graph/operator.h"
#include "kernels/ops/math/kernel_table.h"

namespace lanewise::graph {
namespace {

// Makes any of the four operators. The "Like" ones take their shape from their input, and the
// others from an attribute.
absl::StatusOr<Operator> RandomValues(Setup& setup, bool normal) {
  const bool like = setup.has(0);
  const DType dtype = setup.Type("dtype").value_or(like ? setup.type(0) : DType::kF32);
  setup.output_types[0] = dtype;
  if (dtype != DType::kF32) setup.Lack(absl::StrCat("a result of ", DTypeName(dtype)));
  const auto given = like ? std::vector<int64_t>() : setup.Get<std::vector<int64_t>>("shape");
  if (!given) return Invalid("lacks the attribute shape");
  const Shape own_shape(given->begin(), given->end());
  const float offset = setup.Get<float>(normal ? "mean" : "low").value_or(0);
  const float scale = normal ? setup.Get<float>("scale").value_or(1)
                             : setup.Get<float>("high").value_or(1) - offset;
  const auto own_seed = std::bit_cast<uint32_t>(setup.Get<float>("seed").value_or(0));
  const auto run = [=](const OperatorCall& call) {
    LANEWISE_ASSIGN_OR_RETURN(float* y,
                              call.NewOutputOf<float>(like ? call.in(0).shape : own_shape));
    const int64_t count = call.outputs[0]->elements();
    const uint64_t key = Mix(call.random_key ^ own_seed);
    if (normal) MathKernelsFor(call.isa()).normal(key, count, y);
    for (int64_t i = 0; !normal && i < count; ++i)
      y[i] = static_cast<float>(Mix(Mix(i) ^ key) >> 40) * 0x1p-24F;
    for (int64_t i = 0; i < count; ++i) y[i] = y[i] * scale + offset;
    return absl::OkStatus();
  };
  return Operator{.run = run, .reads_only_shapes = true, .random = true};
}

}  // namespace

absl::StatusOr<Operator> MakeRandomNormal(Setup& setup) { return RandomValues(setup, true); }
absl::StatusOr<Operator> MakeRandomNormalLike(Setup& setup) { return RandomValues(setup, true); }
absl::StatusOr<Operator> MakeRandomUniform(Setup& setup) { return RandomValues(setup, false); }
absl::StatusOr<Operator> MakeRandomUniformLike(Setup& setup) { return RandomValues(setup, false); }

}  // namespace lanewise::graph
