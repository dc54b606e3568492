#include "server/models/model.h"

#include "absl/algorithm/container.h"
#include "absl/strings/str_join.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"

namespace lanewise {

std::string NamesOf(const std::vector<TensorSpec>& specs) {
  return absl::StrJoin(specs, ", ",
                       [](std::string* out, const TensorSpec& spec) { *out += spec.name; });
}

absl::Status ModelDescription::CheckNames(const Call& call) const {
  if (!call.op.empty() && call.op != op) {
    return Invalid("model: ", Quote(call.model), " is a ", op, " model, expected a ", call.op,
                   " one");
  }
  for (const auto& input : call.inputs) {
    if (absl::c_none_of(inputs, [&](const TensorSpec& spec) { return spec.name == input.first; })) {
      return Invalid("got unknown input ", Quote(input.first), ", expected ", NamesOf(inputs));
    }
  }
  for (const TensorSpec& spec : inputs) {
    const auto count =
        absl::c_count_if(call.inputs, [&](const auto& input) { return input.first == spec.name; });
    if (count > 1) return Invalid(spec.name, ": given ", count, " times, expected once");
    if (count == 0 && !spec.optional) {
      return Invalid(spec.name, ": missing, expected a tensor such as ", DTypeName(spec.dtype), " ",
                     ShapeString(spec.shape));
    }
  }
  for (const auto& [name, value] : call.parameters) {
    if (!absl::c_linear_search(parameters, name)) {
      return Invalid("got unknown parameter ", Quote(name), ", expected ",
                     parameters.empty() ? "none" : absl::StrJoin(parameters, ", "));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<NamedTensor>> RunAlone(const Model& model, const Call& call,
                                                  const Engine& engine) {
  LANEWISE_ASSIGN_OR_RETURN(const std::unique_ptr<Model::Task> task, model.Begin(call, engine));
  while (!task->outputs) LANEWISE_RETURN_IF_ERROR(model.Advance({task.get()}, engine));
  return *std::move(task->outputs);
}

}  // namespace lanewise
