// `lanewise call`: one call to any model, with tensors in npy files.
#include <filesystem>
#include <iostream>
#include <map>

#include "client/cli/commands.h"
#include "client/cli/print.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/npy.h"
#include "server/weights/replace_file.h"

namespace lanewise {
namespace {

// Checks every --output before it writes any.
absl::Status WriteOutputs(const std::vector<NamedTensor>& outputs,
                          const std::vector<std::string>& arguments) {
  std::map<std::filesystem::path, const Tensor*> files;
  for (const std::string& argument : arguments) {
    const auto [name, path] = SplitAssignment(argument, "");
    LANEWISE_ASSIGN_OR_RETURN(const size_t found, InContext("--output", FindOutput(outputs, name)));
    if (path.empty()) return Invalid("--output: ", Quote(argument), " names no file");
    LANEWISE_RETURN_IF_ERROR(CheckReplaceable(path));
    if (!files.emplace(std::filesystem::path(path).lexically_normal(), &outputs[found].tensor)
             .second) {
      return Invalid("--output: ", path, " is given twice");
    }
  }
  for (const auto& [path, tensor] : files) LANEWISE_RETURN_IF_ERROR(WriteNpy(path, tensor->view()));
  return absl::OkStatus();
}

}  // namespace

absl::Status CallCommand(const ConnectFlags& server, const InputFlags& flags,
                         const std::vector<std::string>& outputs, bool json) {
  LANEWISE_ASSIGN_OR_RETURN(const CallInput input, CallInput::Read(flags));
  LANEWISE_ASSIGN_OR_RETURN(const Client client, Connect(server, server.target()));
  LANEWISE_ASSIGN_OR_RETURN(const RunResult result, client.Run(flags.model, input.view()));
  LANEWISE_RETURN_IF_ERROR(WriteOutputs(result.outputs, outputs));
  if (json) {
    Report report = {{"outputs", Report::object()},
                     {"queue_us", result.timing.queue_us},
                     {"compute_us", result.timing.compute_us},
                     {"fingerprint", result.fingerprint}};
    if (result.seed) report["seed"] = *result.seed;
    for (const auto& [name, tensor] : result.outputs)
      report["outputs"][name] = TensorReport(tensor, /*values=*/outputs.empty());
    std::cout << JsonText(report);
  } else if (outputs.empty()) {
    for (const NamedTensor& output : result.outputs) PrintTensor(output, std::cout);
    std::cout << "queue_us " << result.timing.queue_us << ", compute_us "
              << result.timing.compute_us << "\n";
  }
  if (result.seed && !json) std::cout << "seed " << *result.seed << "\n";
  return absl::OkStatus();
}

}  // namespace lanewise
