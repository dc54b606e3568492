#include "kernels/runtime/cgroup.h"

#include <sched.h>

#include <thread>

#include "tests/support/testing.h"

namespace lanewise {
namespace {

class CpuBudgetTest : public testing::Test {
 protected:
  void MountV2(const std::string& group) {
    root_.Write("proc/self/mountinfo",
                "22 1 8:1 / / rw - ext4 /dev/sda rw\n"
                "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
    root_.Write("proc/self/cgroup", "0::" + group + "\n");
  }

  TempFolder root_;
};

TEST_F(CpuBudgetTest, FollowsAVersion2Quota) {
  MountV2("/");
  root_.Write("sys/fs/cgroup/cpu.max", "200000 100000\n");
  EXPECT_EQ(CgroupCpuQuota(root_.path()), 2.0);
  EXPECT_EQ(CpuBudget(root_.path()), std::min(2, AffinityCpus()));
  for (const char* quota : {"50000 100000\n", "150000 100000\n"}) {
    root_.Write("sys/fs/cgroup/cpu.max", quota);
    EXPECT_EQ(CpuBudget(root_.path()), 1);
  }
  root_.Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  EXPECT_EQ(CgroupCpuQuota(root_.path()), std::nullopt);
  EXPECT_EQ(CpuBudget(root_.path()), AffinityCpus());
}

TEST_F(CpuBudgetTest, TakesTheTightestAncestor) {
  MountV2("/pods/a/b");
  root_.Write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  root_.Write("sys/fs/cgroup/pods/a/cpu.max", "300000 100000\n");
  root_.Write("sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n");
  root_.Write("sys/fs/cgroup/pods/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(CgroupCpuQuota(root_.path()), 3.0);
}

TEST_F(CpuBudgetTest, FollowsAVersion1QuotaInsideAContainer) {
  root_.Write(
      "proc/self/mountinfo",
      "31 22 0:27 /docker/x /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
      "32 22 0:28 /docker/x /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  root_.Write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/x\n0::/\n");
  root_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "250000\n");
  EXPECT_EQ(CgroupCpuQuota(root_.path()), 2.5);
  root_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuQuota(root_.path()), std::nullopt);
}

TEST_F(CpuBudgetTest, MemoryFollowsTheTightestLimitInEitherVersion) {
  MountV2("/pod/a");
  root_.Write("sys/fs/cgroup/pod/a/memory.max", "max\n");
  const int64_t machine = MemoryLimit(root_.path());
  EXPECT_GT(machine, 64 << 20);
  root_.Write("sys/fs/cgroup/pod/memory.max", "67108864\n");
  EXPECT_EQ(MemoryLimit(root_.path()), 64 << 20);

  root_.Write("proc/self/mountinfo",
              "32 22 0:28 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  root_.Write("proc/self/cgroup", "4:memory:/\n");
  root_.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(MemoryLimit(root_.path()), machine);
  root_.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  EXPECT_EQ(MemoryLimit(root_.path()), 1 << 20);
}

TEST_F(CpuBudgetTest, FollowsAffinity) {
  const std::jthread pinned([this] {
    cpu_set_t one = {};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(CpuBudget(root_.path()), 1);
  });
}

}  // namespace
}  // namespace lanewise
