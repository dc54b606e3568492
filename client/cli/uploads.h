// A manifest's models as uploads. Each gets a file of its own tensors alone, since a checkpoint may
// be gigabytes in several shards.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/weights/file.h"

namespace lanewise {

struct Upload {
  v1::ModelConfig config;
  std::shared_ptr<const File> file;
};

// Prepares the models called `names`, or all if that is empty. The weights are read only when an
// upload's file is.
absl::StatusOr<std::vector<Upload>> UploadsFrom(const std::filesystem::path& manifest,
                                                const std::vector<std::string>& names);

}  // namespace lanewise
