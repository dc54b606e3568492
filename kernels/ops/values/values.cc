#include "kernels/ops/values/values.h"

#include <algorithm>

#include "kernels/base/floats.h"
#include "kernels/base/status_macros.h"
#include "kernels/isa/dispatch.h"
#include "kernels/ops/shared/operands.h"

namespace lanewise {

LANEWISE_DEFINE_DISPATCH(ValueKernels)

namespace {

// In the order of the enum.
constexpr const char* kActivations[] = {"none", "relu", "gelu",    "gelu_tanh",
                                        "silu", "tanh", "sigmoid", "elu"};
static_assert(std::size(kActivations) == static_cast<int>(Activation::kElu) + 1);

}  // namespace

absl::StatusOr<Activation> ActivationNamed(absl::string_view name) {
  if (name.empty()) return Activation::kNone;
  LANEWISE_ASSIGN_OR_RETURN(const int activation, ChoiceNamed(name, kActivations));
  return static_cast<Activation>(activation);
}

const char* ActivationName(Activation activation) {
  return kActivations[static_cast<int>(activation)];
}

absl::StatusOr<DType> OutputType(std::optional<DType> wanted, DType input) {
  if (!wanted || WidensToF32(*wanted)) return wanted.value_or(input);
  return Invalid("output_dtype: got ", DTypeName(*wanted), ", expected f32, f16 or bf16");
}

absl::StatusOr<std::vector<float>> PerOutput(const std::optional<TensorView>& tensor, int64_t count,
                                             int64_t padded) {
  std::vector<float> values(padded);
  if (!tensor) return values;
  LANEWISE_RETURN_IF_ERROR(CheckFloats(*tensor));
  const Shape& shape = tensor->shape;
  if (tensor->elements() != count ||
      (count > 1 && std::count(shape.begin(), shape.end(), count) == 0)) {
    return Invalid("got shape ", ShapeString(shape), ", expected [", count, "]");
  }
  LANEWISE_RETURN_IF_ERROR(CheckFinite(*tensor));
  WidenToF32(tensor->dtype, tensor->bytes.data(), count, values.data());
  ZeroSubnormals(DType::kF32, values.data(), count);
  return values;
}

}  // namespace lanewise
