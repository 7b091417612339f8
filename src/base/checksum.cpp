#include "base/checksum.h"

#include <xxhash.h>

#include <bit>

namespace quire {

Checksum checksum_of(std::span<const std::byte> bytes) {
  return std::bit_cast<Checksum>(XXH3_128bits(bytes.data(), bytes.size()));
}

}  // namespace quire
