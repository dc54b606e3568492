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

// Names a model after its file, without the extension. A checkpoint with a standard name, such as
// model.safetensors, is named after its folder.
std::string ModelNameOf(const std::filesystem::path& file);

// Adds a model to `manifest` for each ONNX file or known checkpoint, named by ModelNameOf and with
// an absolute path.
absl::Status AddFiles(const std::vector<std::string>& files, v1::Manifest& manifest);

// Reads a manifest, or makes one for a single ONNX file or known checkpoint. Its errors name the
// file.
absl::StatusOr<v1::Manifest> ReadManifestOrModel(const std::filesystem::path& path);

// `path: model "name"`, to put before an error about that model.
std::string ModelContext(const std::filesystem::path& manifest, const v1::ModelConfig& model);

// Checks an uploaded model as a manifest's entry is checked, and also that it names no file.
absl::Status CheckUploadedModel(const v1::ModelConfig& model);

// Parses an option that has two values, of which `first` is the default. Case does not matter.
absl::StatusOr<bool> IsSecondChoice(const char* key, const std::string& value, const char* first,
                                    const char* second);

}  // namespace lanewise
