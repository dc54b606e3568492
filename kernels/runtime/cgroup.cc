#include "kernels/runtime/cgroup.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

struct Cgroup {
  std::filesystem::path folder;
  bool v2;
};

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

// This process's group and its visible ancestors: in the v2 hierarchy, and in the v1 hierarchy that
// has `controller`. `root` stands in for "/".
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

// No quota is written as "max" in v2 and as -1 in v1.
std::optional<double> QuotaOf(const fs::path& group, bool v2) {
  double quota = 0;
  double period = 0;
  if (v2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

int AffinityCpus() {
  // The kernel refuses a mask shorter than its own; this one holds 16,384 CPUs.
  cpu_set_t mask[16];
  if (sched_getaffinity(0, sizeof(mask), mask) != 0) return 1;
  return CPU_COUNT_S(sizeof(mask), mask);
}

std::optional<double> CgroupCpuQuota(const fs::path& root) {
  std::optional<double> tightest;
  for (const Cgroup& group : OwnCgroups("cpu", root)) {
    const std::optional<double> quota = QuotaOf(group.folder, group.v2);
    if (quota && (!tightest || *quota < *tightest)) tightest = quota;
  }
  return tightest;
}

int CpuBudget(const fs::path& root) {
  const double cpus = AffinityCpus();
  return static_cast<int>(std::clamp(CgroupCpuQuota(root).value_or(cpus), 1.0, cpus));
}

int64_t MemoryLimit(const std::filesystem::path& root) {
  int64_t tightest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const Cgroup& group : OwnCgroups("memory", root)) {
    // No limit is written as "max" in v2 and as a huge number in v1.
    int64_t limit = 0;
    std::ifstream(group.folder / (group.v2 ? "memory.max" : "memory.limit_in_bytes")) >> limit;
    if (limit > 0) tightest = std::min(tightest, limit);
  }
  return tightest;
}

}  // namespace lanewise
