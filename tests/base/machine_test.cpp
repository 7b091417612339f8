#include "base/machine.h"

#include <gtest/gtest.h>
#include <sched.h>

#include "tests/support/temp_folder.h"

namespace quire {
namespace {

int allowed_cpus() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  return CPU_COUNT(&allowed);
}

TEST(Machine, WithoutLimitsHasAllItsCoresAndFreeMemory) {
  const TempFolder root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 4000 kB\n");
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(usable_cores(root.path()), allowed_cpus());
  EXPECT_EQ(available_memory_bytes(root.path()), 4000 << 10);
}

TEST(Machine, ObeysAnAncestorsLimitsInControlGroupsVersion2) {
  const TempFolder root;
  root.write("proc/meminfo", "MemAvailable: 4000 kB\n");
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "190000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 1000\nfile 3000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(available_memory_bytes(root.path()), 4000);
}

TEST(Machine, ObeysControlGroupsVersion1) {
  const TempFolder root;
  root.write("proc/meminfo", "MemAvailable: 4000 kB\n");
  root.write("proc/self/cgroup", "3:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "total_rss 2000\n");
  EXPECT_EQ(usable_cores(root.path()), 1);
  EXPECT_EQ(available_memory_bytes(root.path()), 3000);
}

TEST(Machine, CountsSiblingThreadsAsOneCore) {
  const TempFolder root;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
               "0-1023\n");
  }
  EXPECT_EQ(usable_cores(root.path()), 1);
}

TEST(Machine, SpreadsThreadsOverNumaNodesOnlyIfOneCannotHoldThem) {
  const int cpus = allowed_cpus();
  if (cpus < 2) GTEST_SKIP() << "two nodes need two CPUs";
  const TempFolder root;
  EXPECT_TRUE(numa_homes(2 * cpus, root.path()).empty());

  // The first CPU is a node by itself.
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  int first = 0;
  while (!CPU_ISSET(first, &allowed)) ++first;
  for (int cpu = first; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + (cpu == first ? "/node0" : "/node1"), "");
  }
  EXPECT_TRUE(numa_homes(cpus - 1, root.path()).empty());
  const std::vector<cpu_set_t> homes = numa_homes(2 * cpus, root.path());
  ASSERT_EQ(homes.size(), 2 * cpus);
  for (int thread = 0; thread < 2 * cpus; ++thread) {
    EXPECT_EQ(CPU_ISSET(first, &homes[thread]), thread < 2);
    EXPECT_EQ(CPU_COUNT(&homes[thread]), thread < 2 ? 1 : cpus - 1);
  }
}

}  // namespace
}  // namespace quire
