// An ONNX file, and the files beside it that hold its larger tensors.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/weights/file.h"

namespace lanewise {

struct OnnxSource {
  // Its errors name the file.
  static absl::StatusOr<OnnxSource> Open(const std::filesystem::path& path);

  std::string label() const { return path ? path->string() : "the upload"; }
  // Opens the file that a tensor's external data names. It must be inside the model's folder.
  absl::StatusOr<std::shared_ptr<const File>> OpenBeside(const std::string& location) const;

  std::shared_ptr<const File> file;
  std::optional<std::filesystem::path> path = std::nullopt;  // An upload has none.
};

// Goes by the extension, since ONNX files have no magic number.
bool IsOnnxPath(const std::filesystem::path& path);

}  // namespace lanewise
