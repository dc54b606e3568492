#include "kernels/runtime/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "kernels/runtime/cgroup.h"

namespace lanewise {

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
