// Finds how many CPUs and how much memory this process can use. In a container, Linux's control
// groups often allow less than the machine has.
#pragma once

#include <cstdint>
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

// The machine's memory in bytes, or the tightest limit on this process's cgroup or any ancestor.
int64_t MemoryLimit(const std::filesystem::path& root = "/");

}  // namespace lanewise
