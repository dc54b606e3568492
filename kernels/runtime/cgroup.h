// The control groups that this process is in.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lanewise {

struct Cgroup {
  std::filesystem::path folder;
  bool v2;
};

// This process's group and its visible ancestors: in the v2 hierarchy, and in the v1 hierarchy that
// has `controller`. `root` stands in for "/".
std::vector<Cgroup> OwnCgroups(const std::string& controller, const std::filesystem::path& root);

}  // namespace lanewise
