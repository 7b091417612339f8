#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace quire {

// Zeroed memory that lives as long as the arena. It takes physical memory only as it is written, and in
// huge pages where the system allows, which spare a step most of its TLB misses.
class Arena {
 public:
  Arena() = default;
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Aligned to a cache line.
  template <typename T>
  T* allocate(std::size_t count) {
    return reinterpret_cast<T*>(allocate_bytes(count * sizeof(T)));
  }

  // Gives the physical memory back to the system. All that was allocated stays valid, and is zero again.
  void release();

 private:
  std::byte* allocate_bytes(std::size_t bytes);

  std::vector<std::span<std::byte>> mappings_;
  std::span<std::byte> unused_;  // The end of the last mapping.
};

}  // namespace quire
