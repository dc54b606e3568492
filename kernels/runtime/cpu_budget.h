// Finds how many threads this process can keep busy. In a container that is often fewer than the
// machine has CPUs. cgroup.cc has the definitions.
#pragma once

#include <filesystem>
#include <optional>

namespace lanewise {

// The CPUs in this thread's affinity mask.
int AffinityCpus();

// The tightest CPU quota on this process's cgroup or any ancestor (v1 or v2), in CPUs; nothing if
// there is none. `root` stands in for "/".
std::optional<double> CgroupCpuQuota(const std::filesystem::path& root = "/");

// The smaller of AffinityCpus and CgroupCpuQuota, and at least 1. A fractional quota is rounded
// down: a thread too many gets the whole process throttled until the next period, which callers see
// as a stall.
int CpuBudget(const std::filesystem::path& root = "/");

}  // namespace lanewise
