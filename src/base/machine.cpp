// The attention library has this file too, so it uses the standard library alone.
#include "base/machine.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace quire {
namespace {

namespace fs = std::filesystem;

// The positive number that starts a file. "max" and -1, which mean no limit, give none.
std::optional<std::int64_t> read_number(const fs::path& path) {
  std::int64_t number = 0;
  std::ifstream(path) >> number;
  return number > 0 ? std::optional(number) : std::nullopt;
}

// The number after the word `key`.
std::optional<std::int64_t> read_field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  std::int64_t number = 0;
  for (std::string word; file >> word;) {
    if (word == key && file >> number) return number;
  }
  return std::nullopt;
}

// This process's cgroups and all their ancestors, in version 2 and for one version 1 controller.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    fs::path group = root / "sys/fs/cgroup";
    if (!controllers.empty()) {
      if (("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
      group /= controller;
    }
    groups.push_back(group);
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back(group /= part);
  }
  return groups;
}

cpu_set_t allowed_cpus() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  return allowed;
}

fs::path cpu_folder(const fs::path& root, int cpu) {
  return root / "sys/devices/system/cpu" / ("cpu" + std::to_string(cpu));
}

int physical_cores(const fs::path& root, const cpu_set_t& cpus) {
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(cpu_folder(root, cpu) / "topology/thread_siblings_list") >> siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

// A CPU's folder has a link such as node1, unless the kernel was built without NUMA.
std::string node_of(const fs::path& root, int cpu) {
  std::error_code missing;
  for (const fs::path& entry : fs::directory_iterator(cpu_folder(root, cpu), missing)) {
    if (entry.filename().string().starts_with("node")) return entry.filename();
  }
  return "";
}

}  // namespace

std::vector<cpu_set_t> numa_homes(int threads, const fs::path& root) {
  const cpu_set_t allowed = allowed_cpus();
  std::map<std::string, cpu_set_t> nodes;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &nodes[node_of(root, cpu)]);
  }
  std::vector<cpu_set_t> homes;
  for (int cpus_so_far = 0; const auto& [name, cpus] : nodes) {
    if (nodes.size() == 1 || physical_cores(root, cpus) >= threads) return {};
    cpus_so_far += CPU_COUNT(&cpus);
    homes.resize(threads * cpus_so_far / CPU_COUNT(&allowed), cpus);
  }
  return homes;
}

int usable_cores(const fs::path& root) {
  std::int64_t cores = physical_cores(root, allowed_cpus());
  for (const fs::path& group : control_groups(root, "cpu")) {
    std::int64_t quota = read_number(group / "cpu.cfs_quota_us").value_or(0);
    std::int64_t period = read_number(group / "cpu.cfs_period_us").value_or(0);
    std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return std::max(1, static_cast<int>(cores));
}

std::int64_t host_available_memory_bytes(const fs::path& root) {
  const auto kibibytes = read_field(root / "proc/meminfo", "MemAvailable:");
  if (!kibibytes) {
    throw std::runtime_error(
        "/proc/meminfo does not say how much memory is free; give --kv-cache-memory-bytes");
  }
  return *kibibytes << 10;
}

std::int64_t available_memory_bytes(const fs::path& root) {
  std::int64_t available = host_available_memory_bytes(root);
  // Cached files count against a group's limit too, but the kernel can reclaim them.
  for (const fs::path& group : control_groups(root, "memory")) {
    for (const auto& [limit_file, used_key] :
         {std::pair("memory.max", "anon"), {"memory.limit_in_bytes", "total_rss"}}) {
      if (const auto limit = read_number(group / limit_file)) {
        available = std::min(available, *limit - read_field(group / "memory.stat", used_key).value_or(0));
      }
    }
  }
  return std::max<std::int64_t>(available, 0);
}

}  // namespace quire
