// Reads the manifest: the JSON form of lanewise.v1.Manifest.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lanewise/v1/manifest.pb.h"
#include "server/weights/file.h"

namespace lanewise {

// Every model in the result has a distinct, legal name and an op. Errors give the key's path, such
// as models[2].heads.weight, and leave naming the file to the caller.
absl::StatusOr<v1::Manifest> ReadManifest(const std::filesystem::path& path);
absl::StatusOr<v1::Manifest> ReadManifest(const File& file);

// The file's name without its extension or, for a checkpoint that has the usual name, its folder's.
std::string ModelNameOf(const std::filesystem::path& file);

// Adds a model for each ONNX file or known checkpoint, with that name and an absolute path.
absl::Status AddFiles(const std::vector<std::string>& files, v1::Manifest& manifest);

// For a command that takes a manifest or one such file. Its errors name the file.
absl::StatusOr<v1::Manifest> ReadManifestOrModel(const std::filesystem::path& path);

// `path: model "name"`, to put before an error about that model.
std::string ModelContext(const std::filesystem::path& manifest, const v1::ModelConfig& model);

// What a manifest asks of a model, and that it names no file.
absl::Status CheckUploadedModel(const v1::ModelConfig& model);

// For a key with two values, of which the first is the default. Case does not matter.
absl::StatusOr<bool> IsSecondChoice(const char* key, const std::string& value, const char* first,
                                    const char* second);

}  // namespace lanewise
