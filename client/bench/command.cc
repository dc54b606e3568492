#include "client/bench/command.h"

#include <fstream>
#include <iostream>

#include "absl/strings/match.h"
#include "kernels/base/status_macros.h"
#include "server/models/onnx/source.h"

namespace lanewise {
namespace {

// ARM64 Linux gives only a part number, such as 0xd0c for Neoverse N1.
std::string CpuName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t value = line.find(": ");
    if (value == std::string::npos) continue;
    if (absl::StartsWith(line, "model name")) return line.substr(value + 2);
    if (absl::StartsWith(line, "CPU part")) return "ARM64 part " + line.substr(value + 2);
  }
  return "unknown CPU";
}

}  // namespace

absl::Status BenchCommand(const BenchFlags& flags, bool json) {
  LANEWISE_ASSIGN_OR_RETURN(const Isa isa, InContext("--isa", ChooseIsa(flags.isa)));
  Report report = {{"version", LANEWISE_VERSION}, {"cpu", CpuName()}, {"isa", IsaName(isa)}};
  if (!json) absl::PrintF("Lanewise %s on %s, isa %s\n", LANEWISE_VERSION, CpuName(), IsaName(isa));
  const auto form = flags.manifest.empty()       ? BenchKernels
                    : IsOnnxPath(flags.manifest) ? BenchGraph
                                                 : BenchModels;
  if (form != BenchGraph && !flags.inputs.empty()) return Invalid("--input: needs an ONNX file");
  LANEWISE_RETURN_IF_ERROR(form(flags, isa, json, report));
  if (json) std::cout << JsonText(report);
  return absl::OkStatus();
}

}  // namespace lanewise
