#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace quire {

using Checksum = std::array<std::uint8_t, 16>;

// XXH3, which runs at about the speed of memory, several times as fast as SHA-256. It is not cryptographic.
Checksum checksum_of(std::span<const std::byte> bytes);

}  // namespace quire
