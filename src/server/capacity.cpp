#include "server/capacity.h"

#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "base/machine.h"

namespace quire::server {
namespace {

constexpr std::size_t kLeastConnections = 4096;
constexpr std::size_t kSpareFiles = 96;  // For the model and the spare threads' connections.

// What `ulimit -v` and `ulimit -d` leave. Both count a thread's whole stack, used or not.
std::size_t mappable_bytes() {
  std::size_t all_pages = 0;
  std::size_t data_pages = 0;
  std::size_t other = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> other >> other >> other >> other >> data_pages;
  const auto left = [](auto resource, std::size_t pages) -> std::size_t {
    rlimit limit{};
    getrlimit(resource, &limit);
    return limit.rlim_cur - std::min<rlim_t>(limit.rlim_cur, pages * getpagesize());
  };
  return std::min(left(RLIMIT_AS, all_pages), left(RLIMIT_DATA, data_pages));
}

std::size_t thread_stack_bytes() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  std::size_t bytes = 0;
  pthread_attr_getstacksize(&attributes, &bytes);
  pthread_attr_destroy(&attributes);
  return bytes;
}

}  // namespace

// With its reserve, or one request alone, that comes to half at most: the KV cache may yet take the other.
std::size_t room_for_requests() {
  return std::min<std::size_t>(available_memory_bytes(), mappable_bytes()) / 10;
}

std::size_t connection_limit(std::size_t places) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  std::size_t limit = std::max(kLeastConnections, 3 * places);
  const auto lower_to = [&](std::size_t possible, const char* cause) {
    if (possible >= limit) return;
    limit = possible;
    spdlog::warn("The limit on {} allows only {} connections", cause, limit);
  };
  lower_to(files.rlim_max - std::min<rlim_t>(files.rlim_max, kSpareFiles), "open files (ulimit -Hn)");
  lower_to(mappable_bytes() / 3 / thread_stack_bytes(), "mapped memory (ulimit -v or -d)");
  return limit;
}

}  // namespace quire::server
