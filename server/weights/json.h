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

// The same for a file: UTF-8, or UTF-16 as Windows PowerShell writes it. A byte order mark is fine.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);
absl::StatusOr<Json> ReadJsonFile(const File& file);

// A text file's bytes in one of those encodings, as UTF-8 with no byte order mark.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// Protocol Buffers' strings must be, or a whole reply cannot be read.
bool IsUtf8(const std::string& text);

// For an error message: a short value itself, or else its kind.
std::string DescribeJson(const Json& json);

}  // namespace lanewise
