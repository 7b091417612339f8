// Where a weight file keeps its tensors, whatever its format, and how their bytes get into memory.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "checkpoint/tensor.h"

namespace quire {

using Sizes = std::vector<std::uint64_t>;

// The product of all dimensions but the last.
std::uint64_t rows_of(const Sizes& shape);

// Without its dimensions of 1.
Sizes squeezed(Sizes shape);

// A scale that is only a float's exponent. 0 means 2^-127, which is subnormal, and 255 is not finite.
constexpr float e8m0_value(std::uint8_t bits) {
  return bits == 0 ? 0x1p-127f : std::bit_cast<float>(std::uint32_t{bits} << 23);
}

// All its bytes lie within the file.
struct StoredTensor {
  std::shared_ptr<const Descriptor> file;
  std::string dtype;  // As safetensors spells it: "F16".
  Sizes shape;
  Sizes strides;             // In elements. Empty for a row-major tensor without gaps.
  std::uint64_t offset = 0;  // From the start of the file.
  std::uint64_t bytes = 0;   // From the first element to the end of the last.

  bool operator==(const StoredTensor&) const = default;
};

using StoredTensors = std::map<std::string, StoredTensor>;

// How the shards of a matrix make the whole: each holds some of its rows, or some of its columns.
enum class Split { kRows, kColumns };

// Refuses the pointer that a clone without Git LFS has in the file's place.
std::shared_ptr<const Descriptor> open_weight_file(const std::filesystem::path& path);

// Fewer bytes come back where the file ends.
std::string read_at(const Descriptor& file, std::uint64_t offset, std::uint64_t bytes);

// One tensor, or the matrix that `shards` of one shape and dtype make, row-major. It is an mmap of the file
// where it lies there in that order, and else a copy. Either way its pages leave the process with it.
std::shared_ptr<const std::byte> load_bytes(std::span<const StoredTensor> shards, Split split,
                                            std::size_t element_bytes);

// While one lives, its thread's load_bytes() always copies. That is slower, but a mapped file that another
// program overwrites changes under its checksum, or ends the process with SIGBUS.
class CopyingLoads {
 public:
  CopyingLoads() { ++open_; }
  CopyingLoads(const CopyingLoads&) = delete;
  CopyingLoads& operator=(const CopyingLoads&) = delete;
  ~CopyingLoads() { --open_; }

  static bool are_on() { return open_ > 0; }

 private:
  static inline thread_local int open_ = 0;
};

// Fresh memory that goes back to the system as soon as it is dropped.
std::shared_ptr<std::byte> allocate_tensor(std::size_t bytes);

// A copy of a plain matrix, in such memory.
Tensor transposed(const Tensor& matrix);

}  // namespace quire
