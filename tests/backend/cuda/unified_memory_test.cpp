#include "backend/cuda/unified_memory.h"

#include <gtest/gtest.h>

#include "tests/support/temp_folder.h"

namespace quire::cuda {
namespace {

constexpr std::int64_t kGiB = std::int64_t{1} << 30;

void set_available_gib(const TempFolder& root, int gib) {
  root.write("proc/meminfo", "MemFree: 1024 kB\nMemAvailable: " + std::to_string(gib << 20) + " kB\n");
}

TEST(UnifiedMemory, CountsThePageCacheAsFreeAndLeavesTheHostItsShare) {
  const TempFolder root;
  set_available_gib(root, 112);
  const UnifiedMemory memory(root.path());
  EXPECT_EQ(memory.free_bytes(), 105 * kGiB);
  set_available_gib(root, 96);
  EXPECT_EQ(memory.free_bytes(), 89 * kGiB);
  set_available_gib(root, 6);
  EXPECT_EQ(memory.free_bytes(), 0);
  EXPECT_EQ(UnifiedMemory(root.path()).free_bytes(), 5 * kGiB);
}

TEST(UnifiedMemory, KeepsToAContainersLimitWhetherOrNotItsGroupSeesTheGpu) {
  const TempFolder root;
  const auto set_charged_gib = [&](int gib) {
    root.write("sys/fs/cgroup/pod/memory.stat", "anon " + std::to_string(gib * kGiB) + "\n");
  };
  set_available_gib(root, 112);
  root.write("proc/self/cgroup", "0::/pod\n");
  root.write("sys/fs/cgroup/pod/memory.max", std::to_string(33 * kGiB));
  set_charged_gib(1);
  const UnifiedMemory memory(root.path());
  EXPECT_EQ(memory.free_bytes(), 30 * kGiB);

  set_available_gib(root, 96);  // The GPU has taken 16 GiB.
  EXPECT_EQ(memory.free_bytes(), 14 * kGiB);
  set_charged_gib(17);
  EXPECT_EQ(memory.free_bytes(), 14 * kGiB);
}

}  // namespace
}  // namespace quire::cuda
