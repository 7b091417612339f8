#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace quire {

using Digest = std::array<std::uint8_t, 32>;

class Sha256 {
 public:
  Sha256();

  Sha256& add(std::span<const std::byte> bytes);
  Sha256& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  // The digest of what was added since the last call.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string to_hex(std::span<const std::uint8_t> bytes);

// The first 16 digits, which are enough to tell apart things that nobody forges.
inline std::string short_hex(const Digest& digest) { return to_hex(std::span(digest).first(8)); }

}  // namespace quire
