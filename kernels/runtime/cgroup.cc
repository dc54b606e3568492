#include "kernels/runtime/cgroup.h"

#include <fstream>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

bool Lists(const std::string& comma_list, const std::string& controller) {
  const std::vector<std::string> names = absl::StrSplit(comma_list, ',');
  return absl::c_linear_search(names, controller);
}

// This process's group in the v2 hierarchy, or in the v1 hierarchy that has the controller.
// Lines read "id:controllers:path".
std::optional<fs::path> OwnGroup(const std::string& controller, const fs::path& root, bool v2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (v2 ? fields[1].empty() : Lists(fields[1], controller)))
      return fields[2];
  }
  return std::nullopt;
}

}  // namespace

std::vector<Cgroup> OwnCgroups(const std::string& controller, const fs::path& root) {
  std::vector<Cgroup> groups;
  // Lines read "id parent device root mount-point options [tags] - type source super-options".
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && !(type == "cgroup" && Lists(fields.back(), controller))) continue;
    const std::optional<fs::path> group = OwnGroup(controller, root, v2);
    if (!group) continue;

    fs::path directory = root / fs::path(fields[4]).relative_path();
    groups.push_back({directory, v2});
    // A container's mount shows only the part of the hierarchy below fields[3].
    for (const fs::path& name : group->lexically_relative(fields[3])) {
      if (name == "..") break;
      directory /= name;
      groups.push_back({directory, v2});
    }
  }
  return groups;
}

}  // namespace lanewise
