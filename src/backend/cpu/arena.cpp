#include "backend/cpu/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"

namespace quire {
namespace {

constexpr std::size_t kCacheLineBytes = 64;
constexpr std::size_t kLeastMappingBytes = std::size_t{256} << 20;

}  // namespace

Arena::~Arena() {
  for (const std::span<std::byte> mapping : mappings_) munmap(mapping.data(), mapping.size());
}

void Arena::release() {
  for (const std::span<std::byte> mapping : mappings_) {
    if (madvise(mapping.data(), mapping.size(), MADV_DONTNEED) != 0) {
      fail("cannot give memory back to the system: {}", std::strerror(errno));
    }
  }
}

std::byte* Arena::allocate_bytes(std::size_t bytes) {
  bytes = (bytes + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
  if (bytes > unused_.size()) {
    const std::size_t size = std::max(bytes, kLeastMappingBytes);
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail("cannot reserve {} MiB of memory: {}", size >> 20, std::strerror(errno));
    madvise(memory, size, MADV_HUGEPAGE);
    unused_ = mappings_.emplace_back(static_cast<std::byte*>(memory), size);
  }
  std::byte* start = unused_.data();
  unused_ = unused_.subspan(bytes);
  return start;
}

}  // namespace quire
