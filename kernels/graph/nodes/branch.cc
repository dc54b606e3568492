#include "kernels/graph/nodes/branch.h"

namespace lanewise::graph {
namespace {

absl::StatusOr<bool> IsTrue(const OperatorCall& call, Value& condition) {
  if (condition.dtype != DType::kBool) return Invalid("the condition: is not a bool");
  // The condition of an inner branch is never computed if the outer branch is not taken.
  if (condition.data == nullptr) return false;
  LANEWISE_RETURN_IF_ERROR(CheckSingle(condition, "the condition"));
  LANEWISE_RETURN_IF_ERROR(call.deferred.MakePlain(condition));
  return *condition.as<uint8_t>() != 0;
}

}  // namespace

Operator Conditional(Operator op) {
  Operator guarded = op;
  guarded.reads_only_shapes = false;
  guarded.defer = [op = std::move(op)](const OperatorCall& call) -> absl::StatusOr<bool> {
    LANEWISE_ASSIGN_OR_RETURN(const bool truth, IsTrue(call, *call.inputs.back()));
    OperatorCall own = call;
    own.inputs.remove_suffix(1);
    if (truth) LANEWISE_RETURN_IF_ERROR(op.Perform(own));
    return true;
  };
  return guarded;
}

// The inputs of an If are its condition, then the results if that is true, and then the results if
// it is false.
absl::StatusOr<Operator> MakeIf(Setup& setup) {
  const size_t count = setup.output_types.size();
  if (!setup.has(2 * count) || setup.has(2 * count + 1))
    return Invalid("needs two branches with ", count, " outputs each");
  for (size_t i = 0; i < count; ++i) {
    setup.output_types[i] = setup.type(1 + i);
    if (setup.type(1 + i) != setup.type(1 + count + i)) setup.Lack("branches of different types");
  }
  return Operator{.defer = [=](const OperatorCall& call) -> absl::StatusOr<bool> {
    LANEWISE_ASSIGN_OR_RETURN(const bool truth, IsTrue(call, call.in(0)));
    for (size_t i = 0; i < count; ++i) *call.outputs[i] = call.in(1 + (truth ? 0 : count) + i);
    return true;
  }};
}

}  // namespace lanewise::graph
