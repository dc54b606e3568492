// `lanewise bench`: this machine's speed, with no server and no peers.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/report.h"
#include "kernels/isa/isa.h"
#include "kernels/runtime/cgroup.h"

namespace lanewise {

struct BenchFlags {
  std::string manifest;       // If given, its models are measured instead of the kernels.
  int threads = CpuBudget();  // The most threads to try.
  std::string isa = "auto";
  std::string only;      // Text that a name must hold.
  double seconds = 0.3;  // For each figure.
  // Only for an ONNX file.
  std::vector<std::string> inputs;  // NAME=FILE
  int64_t length = 100;             // Of a made-up input's free axes.
};

absl::Status BenchCommand(const BenchFlags& flags, bool json);

// The command's three forms. Each adds to the report and, unless it is for JSON, prints as it goes.
absl::Status BenchKernels(const BenchFlags& flags, Isa isa, bool json, Report& report);
absl::Status BenchGraph(const BenchFlags& flags, Isa isa, bool json, Report& report);
absl::Status BenchModels(const BenchFlags& flags, Isa isa, bool json, Report& report);

// Something to time. It gets a new number for each call, by which it may choose its input.
using Timed = std::function<absl::Status(int64_t number)>;

// Runs the contenders in turns for about `seconds` in all, so that a busy machine slows them alike.
// Returns the median microseconds of each.
absl::StatusOr<std::vector<double>> MediansOf(const std::vector<Timed>& contenders, double seconds);

}  // namespace lanewise
