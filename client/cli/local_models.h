// A manifest's models, loaded in this process as the server would load them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/models/model.h"

namespace lanewise {

// Loads the models one at a time, so that a small machine can check a large server's manifest.
// `load_bytes` is what loading the model counts against --model-memory.
absl::Status ForEachModel(
    const std::filesystem::path& manifest, const Engine& engine,
    absl::FunctionRef<absl::Status(const std::string& name, const Model&, int64_t load_bytes)> use);

}  // namespace lanewise
