// How much memory this process can use.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lanewise {

// In bytes: the machine's memory, or the tightest limit on this process's cgroup or any ancestor
// (v1 or v2). `root` stands in for "/".
int64_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace lanewise
