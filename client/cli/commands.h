// The `lanewise` program: its command line (arguments.cc), and every command but `load` and
// `bench`. With `json`, a command prints one JSON value instead of text.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cli/call_input.h"
#include "client/cli/connect.h"

namespace lanewise {

enum class ExitCode {
  kOk = 0,
  kFailed = 1,
  kBadArguments = 2,
  kLoadFailed = 3,  // A load ran, but missed a threshold, or had a wrong answer or none.
  kInterrupted = 130,
};

// Runs the command that the arguments give. Help and mistakes in them are printed here.
absl::StatusOr<ExitCode> RunCommandLine(int argc, char** argv);

// Commands that need no server.

absl::Status DevicesCommand(bool json);

absl::Status InspectCommand(const std::string& file, bool json);

struct InitFlags {
  std::string file;
  std::string output;  // By default models.json beside the file. "-" prints it.
  std::string layers;  // A regular expression.
  bool force = false;
};
absl::Status InitCommand(const InitFlags& flags, bool json);

absl::Status CheckCommand(const std::string& manifest, bool json);

// Commands that go to one server: whichever of the target's replicas answers.

// `outputs` has FILE for the first output, or NAME=FILE. With none, all are printed.
absl::Status CallCommand(const ConnectFlags& server, const InputFlags& flags,
                         const std::vector<std::string>& outputs, bool json);
absl::Status ModelsCommand(const ConnectFlags& server, bool json);

// Commands that go to each replica of the target, even if an earlier one fails.

absl::Status HealthCommand(const ConnectFlags& servers, Probe probe, bool json);
// If `names` is empty, this uploads every model of the manifest.
absl::Status UploadCommand(const ConnectFlags& servers, const std::string& manifest,
                           const std::vector<std::string>& names, bool json);
absl::Status UnloadCommand(const ConnectFlags& servers, const std::string& name, bool json);
absl::Status ReloadCommand(const ConnectFlags& servers, bool json);

}  // namespace lanewise
