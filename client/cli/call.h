// `lanewise call`: one call to any model, with tensors in npy files.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/client.h"

namespace lanewise {

struct CallFlags {
  std::string model;
  std::vector<std::string> inputs;      // FILE for "x", or NAME=FILE.
  std::vector<std::string> outputs;     // FILE for the first output, or NAME=FILE.
  std::vector<std::string> parameters;  // NAME=VALUE.
  std::string fingerprint;
};

// Writes the outputs asked for, or prints them all if none is.
absl::Status RunCallCommand(const Client& client, const CallFlags& flags);

}  // namespace lanewise
