// --models-mount: the folder where a container expects its models, and what it serves without them.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/models/store.h"

namespace lanewise {

// Returns the manifest in `folder`, or an empty path if nothing is mounted there. A mount that
// lacks a manifest is an error even when it is empty: a replica with the wrong volume must not look
// ready.
absl::StatusOr<std::filesystem::path> ManifestInMount(const std::filesystem::path& folder);

// Adds a small model whose weights are the same everywhere, and logs how to mount real ones.
absl::Status AddDemoModel(const std::filesystem::path& folder, ModelStore& store);

}  // namespace lanewise
