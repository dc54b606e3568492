#include "client/cli/call.h"

#include <filesystem>
#include <iostream>
#include <map>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "client/cli/print.h"
#include "kernels/base/floats.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"

namespace lanewise {
namespace {

struct Assignment {
  std::string name;
  std::string value;
};

// Only a plain name counts before the "=", so that ./a=b.npy is a file.
Assignment Split(const std::string& argument, const std::string& default_name) {
  const size_t at = argument.find('=');
  const std::string name = argument.substr(0, at);
  if (at == std::string::npos || QuoteIfOdd(name) != name) return {default_name, argument};
  return {name, argument.substr(at + 1)};
}

Parameter ParseValue(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (double real = 0; absl::SimpleAtod(text, &real)) return real;
  return text;
}

// f64 is NumPy's default, but no op takes it.
absl::StatusOr<Tensor> ReadInput(const std::string& path) {
  LANEWISE_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(path));
  if (tensor.dtype != DType::kF64) return tensor;
  return InContext(path, NarrowToF32(tensor.view()));
}

// Matches every --output before it writes any.
absl::Status WriteOutputs(const std::vector<NamedTensor>& outputs,
                          const std::vector<std::string>& arguments) {
  std::map<std::filesystem::path, const Tensor*> files;
  for (const std::string& argument : arguments) {
    const Assignment wanted = Split(argument, outputs.empty() ? "" : outputs[0].name);
    const auto found =
        absl::c_find_if(outputs, [&](const NamedTensor& each) { return each.name == wanted.name; });
    if (found == outputs.end()) {
      const auto name_of = [](std::string* out, const NamedTensor& each) { *out += each.name; };
      return Invalid("--output: got ", Quote(wanted.name), ", expected one of ",
                     absl::StrJoin(outputs, ", ", name_of));
    }
    if (wanted.value.empty()) return Invalid("--output: ", Quote(argument), " names no file");
    if (!files.emplace(std::filesystem::path(wanted.value).lexically_normal(), &found->tensor)
             .second) {
      return Invalid("--output: ", wanted.value, " is given twice");
    }
  }
  for (const auto& [path, tensor] : files) LANEWISE_RETURN_IF_ERROR(WriteNpy(path, tensor->view()));
  return absl::OkStatus();
}

}  // namespace

absl::Status RunCallCommand(const Client& client, const CallFlags& flags) {
  std::map<std::string, Tensor> tensors;
  RunCall input = {.fingerprint = flags.fingerprint};
  for (const std::string& argument : flags.inputs) {
    const auto [name, path] = Split(argument, "x");
    if (tensors.contains(name)) return Invalid("--input: ", name, " is given twice");
    LANEWISE_ASSIGN_OR_RETURN(tensors[name], ReadInput(path));
    input.inputs[name] = tensors[name].view();
  }
  for (const std::string& argument : flags.parameters) {
    const auto [name, text] = Split(argument, "");
    if (name.empty()) return Invalid("--param: got ", Quote(argument), ", expected NAME=VALUE");
    if (!input.parameters.emplace(name, ParseValue(text)).second) {
      return Invalid("--param: ", name, " is given twice");
    }
  }
  LANEWISE_ASSIGN_OR_RETURN(const RunResult result, client.Run(flags.model, input));
  if (!flags.outputs.empty()) return WriteOutputs(result.outputs, flags.outputs);
  for (const NamedTensor& output : result.outputs) PrintTensor(output, std::cout);
  std::cout << "queue_us " << result.timing.queue_us << ", compute_us " << result.timing.compute_us
            << "\n";
  return absl::OkStatus();
}

}  // namespace lanewise
