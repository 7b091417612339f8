#include "backend/cuda/unified_memory.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "base/machine.h"
#include "base/size_text.h"

namespace quire::cuda {

UnifiedMemory::UnifiedMemory(std::filesystem::path root) : root_(std::move(root)) {
  constexpr std::int64_t kLeastReserveBytes = std::int64_t{1} << 30;
  const std::int64_t room = available_memory_bytes(root_);
  const std::int64_t reserve = std::max(room / 16, kLeastReserveBytes);
  withheld_bytes_ = host_available_memory_bytes(root_) - room + reserve;
  spdlog::info(
      "The GPU shares the host's memory: {} is available within any container's limit, and {} of that is "
      "left to "
      "the host",
      size_text(room), size_text(reserve));
}

std::int64_t UnifiedMemory::free_bytes() const {
  return std::max<std::int64_t>(host_available_memory_bytes(root_) - withheld_bytes_, 0);
}

}  // namespace quire::cuda
