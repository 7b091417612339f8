// What this process may use of the machine, container limits included.
#pragma once

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <vector>

namespace quire {

// `root` holds /proc and /sys.

// The least of the physical cores in the affinity mask and the CPU quota, rounded down, and at least 1.
int usable_cores(const std::filesystem::path& root = "/");

// For each of `threads`, the allowed CPUs of a NUMA node, with each node's threads next to each other and in
// proportion to its CPUs. It is empty if one node has cores for them all, so that the system may choose
// which.
std::vector<cpu_set_t> numa_homes(int threads, const std::filesystem::path& root = "/");

// What the whole machine can still give without swapping. Cached files count, as the kernel can reclaim them.
std::int64_t host_available_memory_bytes(const std::filesystem::path& root = "/");

// What this process can take of that without passing its memory limit.
std::int64_t available_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace quire
