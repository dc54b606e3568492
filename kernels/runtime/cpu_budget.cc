#include "kernels/runtime/cpu_budget.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

bool ListsCpu(const std::string& comma_list) {
  const std::vector<std::string> names = absl::StrSplit(comma_list, ',');
  return absl::c_linear_search(names, "cpu");
}

// This process's group in the v2 hierarchy, or in the v1 hierarchy that has the cpu controller.
// Lines read "id:controllers:path".
std::optional<fs::path> OwnGroup(const fs::path& root, bool v2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (v2 ? fields[1].empty() : ListsCpu(fields[1]))) return fields[2];
  }
  return std::nullopt;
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
  // Lines read "id parent device root mount-point options [tags] - type source super-options".
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && !(type == "cgroup" && ListsCpu(fields.back()))) continue;
    const std::optional<fs::path> group = OwnGroup(root, v2);
    if (!group) continue;

    fs::path directory = root / fs::path(fields[4]).relative_path();
    const auto visit = [&] {
      const std::optional<double> quota = QuotaOf(directory, v2);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    };
    visit();
    // A container's mount shows only the part of the hierarchy below fields[3].
    for (const fs::path& step : group->lexically_relative(fields[3])) {
      if (step == "..") break;
      directory /= step;
      visit();
    }
  }
  return tightest;
}

int CpuBudget(const fs::path& root) {
  const double cpus = AffinityCpus();
  return static_cast<int>(std::clamp(CgroupCpuQuota(root).value_or(cpus), 1.0, cpus));
}

}  // namespace lanewise
