// `lanewise load`.
#pragma once

#include "absl/status/statusor.h"
#include "client/cli/connect.h"
#include "client/load/flags.h"

namespace lanewise {

enum class LoadVerdict { kPassed, kFailed, kInterrupted };

// An error means that the load could not be run, or its report not saved.
absl::StatusOr<LoadVerdict> LoadCommand(const ConnectFlags& servers, LoadFlags flags);

}  // namespace lanewise
