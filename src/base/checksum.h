#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace quire {

using Checksum = std::array<std::uint8_t, 16>;

// Tells data apart nearly as fast as memory is read, ten times as fast as SHA-256. Unlike that, it is easy
// to forge on purpose.
Checksum checksum_of(std::span<const std::byte> bytes);

}  // namespace quire
