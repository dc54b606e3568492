#include "client/cli/call_input.h"

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

Parameter ParseValue(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (double real = 0; absl::SimpleAtod(text, &real)) return real;
  return text;
}

}  // namespace

Assignment SplitAssignment(const std::string& argument, const std::string& default_name) {
  const size_t at = argument.find('=');
  const std::string name = argument.substr(0, at);
  if (at == std::string::npos || QuoteIfOdd(name) != name) return {default_name, argument};
  return {name, argument.substr(at + 1)};
}

absl::StatusOr<Tensor> ReadNpyNarrowed(const std::string& path) {
  LANEWISE_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(path));
  if (tensor.dtype != DType::kF64) return tensor;
  return InContext(path, NarrowToF32(tensor.view()));
}

absl::StatusOr<CallInput> CallInput::Read(const InputFlags& flags) {
  CallInput input = {.fingerprint = flags.fingerprint};
  const bool built_in = absl::StartsWith(flags.model, "lanewise.");
  const bool takes_f64 = flags.model == "lanewise.elementwise" || flags.model == "lanewise.reduce";
  for (const std::string& argument : flags.inputs) {
    const char* unnamed = !built_in ? "x" : input.files.contains("a") ? "b" : "a";
    const auto [name, path] = SplitAssignment(argument, unnamed);
    input.x_is_unnamed |= name == "x" && path == argument;
    if (!input.files.emplace(name, path).second)
      return Invalid("--input: ", name, " is given twice");
    LANEWISE_ASSIGN_OR_RETURN(input.tensors[name],
                              takes_f64 ? ReadNpy(path) : ReadNpyNarrowed(path));
  }
  for (const std::string& argument : flags.parameters) {
    const auto [name, text] = SplitAssignment(argument, "");
    if (name.empty()) return Invalid("--param: got ", Quote(argument), ", expected NAME=VALUE");
    if (!input.parameters.emplace(name, ParseValue(text)).second)
      return Invalid("--param: ", name, " is given twice");
  }
  return input;
}

absl::Status CallInput::NameFor(const v1::ModelInfo& model) {
  const auto is_x = [](const v1::TensorInfo& spec) { return spec.name() == "x"; };
  if (!x_is_unnamed || model.inputs().empty() || absl::c_any_of(model.inputs(), is_x))
    return absl::OkStatus();
  const std::string& name = model.inputs(0).name();
  if (files.contains(name)) return Invalid("--input: ", name, " is given twice");
  tensors[name] = std::move(tensors.extract("x").mapped());
  files[name] = std::move(files.extract("x").mapped());
  x_is_unnamed = false;
  return absl::OkStatus();
}

RunCall CallInput::view() const {
  RunCall call = {.parameters = parameters, .fingerprint = fingerprint};
  for (const auto& [name, tensor] : tensors) call.inputs[name] = tensor.view();
  return call;
}

absl::StatusOr<size_t> FindOutput(const std::vector<NamedTensor>& outputs,
                                  const std::string& name) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (name.empty() || outputs[i].name == name) return i;
  }
  const auto name_of = [](std::string* out, const NamedTensor& each) { *out += each.name; };
  return Invalid("got ", Quote(name), ", expected one of ", absl::StrJoin(outputs, ", ", name_of));
}

}  // namespace lanewise
