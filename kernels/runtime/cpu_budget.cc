#include "kernels/runtime/cpu_budget.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

#include "kernels/runtime/cgroup.h"

namespace lanewise {
namespace {

namespace fs = std::filesystem;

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

}  // namespace lanewise
