// Strict JSON, for manifests, shard indexes and safetensors headers.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "nlohmann/json.hpp"
#include "server/weights/file.h"

namespace lanewise {

using Json = nlohmann::json;

inline constexpr int64_t kMaxJsonBytes = 100'000'000;  // The safetensors format's own limit.
inline constexpr int kMaxJsonDepth = 32;

// Refuses deep nesting, and a key given twice, where one of the two would silently be lost.
absl::StatusOr<Json> ParseJson(absl::string_view text);

// Does ParseJson for a file, which is in UTF-8, or UTF-16 as Windows PowerShell writes it. A byte
// order mark is fine.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);
absl::StatusOr<Json> ReadJsonFile(const File& file);

// Converts text in one of those encodings to UTF-8 with no byte order mark.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// Every string in a Protocol Buffers message must be UTF-8, or the whole message cannot be read.
bool IsUtf8(const std::string& text);

// Describes a value for an error message: a string or a number as itself, and a list or an object
// by its kind.
std::string DescribeJson(const Json& json);

}  // namespace lanewise
