// `lanewise call`: one call to any model, with tensors in npy files.
#include <chrono>
#include <filesystem>
#include <iostream>
#include <map>

#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "kernels/base/quote.h"
#include "kernels/base/status_macros.h"
#include "server/weights/file.h"
#include "server/weights/npy.h"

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

// When each part came, in microseconds from the start of the call.
using PartTimes = std::vector<int64_t>;

absl::StatusOr<RunResult> RunAndJoin(const Client& client, const std::string& model,
                                     const RunCall& call, PartTimes& times) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<Part> received;
  for (Parts parts = client.RunParts(model, call); !parts.done();) {
    LANEWISE_ASSIGN_OR_RETURN(received.emplace_back(), parts.Next());
    times.push_back((std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1));
  }
  return JoinParts(std::move(received));
}

}  // namespace

absl::Status CallCommand(const ConnectFlags& server, const InputFlags& flags,
                         const std::vector<std::string>& outputs, bool json) {
  LANEWISE_ASSIGN_OR_RETURN(CallInput input, CallInput::Read(flags));
  LANEWISE_ASSIGN_OR_RETURN(const Client client, Connect(server, server.target()));
  const bool in_parts = AsksForParts(input.view());
  // This also connects, which is then no part of the time to the first part.
  if (input.x_is_unnamed || in_parts) {
    LANEWISE_ASSIGN_OR_RETURN(const v1::ModelInfo model, LookUpModel(client, flags.model));
    LANEWISE_RETURN_IF_ERROR(input.NameFor(model));
  }
  PartTimes times;
  LANEWISE_ASSIGN_OR_RETURN(const RunResult result,
                            in_parts ? RunAndJoin(client, flags.model, input.view(), times)
                                     : client.Run(flags.model, input.view()));
  LANEWISE_RETURN_IF_ERROR(WriteOutputs(result.outputs, outputs));
  if (json) {
    Report report = {{"outputs", Report::object()},
                     {"queue_us", result.timing.queue_us},
                     {"compute_us", result.timing.compute_us},
                     {"fingerprint", result.fingerprint}};
    if (result.seed) report["seed"] = *result.seed;
    if (in_parts) {
      report.update({{"parts", times.size()},
                     {"first_part_us", times.front()},
                     {"last_part_us", times.back()}});
    }
    for (const auto& [name, tensor] : result.outputs)
      report["outputs"][name] = TensorReport(tensor, /*values=*/outputs.empty());
    std::cout << JsonText(report);
  } else if (outputs.empty()) {
    for (const NamedTensor& output : result.outputs) PrintTensor(output, std::cout);
    std::cout << "queue_us " << result.timing.queue_us << ", compute_us "
              << result.timing.compute_us << "\n";
  }
  if (in_parts && !json) {
    std::cout << "parts " << times.size() << ", first_part_us " << times.front()
              << ", last_part_us " << times.back() << "\n";
  }
  if (result.seed && !json) std::cout << "seed " << *result.seed << "\n";
  return absl::OkStatus();
}

}  // namespace lanewise
