// The memory of an integrated GPU, which is the host's.
#pragma once

#include <cstdint>
#include <filesystem>

namespace quire::cuda {

// cudaMemGetInfo is no guide there. It counts the page cache as used, which reading a checkpoint fills, and
// it offers all the rest, though the host must live on it too.
class UnifiedMemory {
 public:
  // Comes before the GPU's allocations. `root` holds /proc and /sys.
  explicit UnifiedMemory(std::filesystem::path root = "/");

  // What the GPU may still take. That keeps the process within its container's limit, and leaves a sixteenth
  // of what was available at first, and at least 1 GiB, for requests and for other programs.
  std::int64_t free_bytes() const;

 private:
  std::filesystem::path root_;
  // Of the host's available memory. It is fixed, because a control group may not see the GPU's allocations.
  std::int64_t withheld_bytes_;
};

}  // namespace quire::cuda
