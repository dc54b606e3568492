// Finds how much memory this process can use. In a container that is often less than the machine
// has. cgroup.cc has the definition.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lanewise {

// In bytes: the machine's memory, or the tightest limit on this process's cgroup or any ancestor
// (v1 or v2). `root` stands in for "/".
int64_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace lanewise
