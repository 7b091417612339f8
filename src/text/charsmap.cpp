#include "text/charsmap.h"

#include <openssl/evp.h>
#include <utf8proc.h>

#include <cstring>

#include "base/error.h"
#include "text/utf8.h"

namespace quire {
namespace {

constexpr std::size_t kMaxCharsmapBytes = 1 << 24;  // NFKC's has 240 kB.
constexpr std::size_t kMaxReplacementBytes = 64;    // NFKC's longest has 33.
constexpr std::size_t kMaxGraphemeBytes = 5;

// A unit with its top bit set is a leaf, whose other bits are the place of a replacement.
constexpr std::uint32_t kLeaf = 1U << 31;
std::uint32_t unit_label(std::uint32_t unit) { return unit & (kLeaf | 0xFF); }
bool unit_has_leaf(std::uint32_t unit) { return (unit & 0x100) != 0; }
std::uint32_t unit_offset(std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) != 0 ? 8 : 0); }

[[noreturn]] void refuse_charsmap() { fail("the precompiled_charsmap is damaged"); }

}  // namespace

Charsmap::Charsmap(std::string_view base64) {
  if (base64.empty()) return;
  if (base64.size() > kMaxCharsmapBytes) {
    fail("the precompiled_charsmap is longer than the limit of {} bytes", kMaxCharsmapBytes);
  }
  std::string bytes(base64.size(), '\0');
  const int size =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(base64.data()), static_cast<int>(base64.size()));
  std::uint32_t trie_bytes = 0;
  if (size < 4) refuse_charsmap();
  std::memcpy(&trie_bytes, bytes.data(), 4);
  if (trie_bytes < 4 || trie_bytes > size - 4U) refuse_charsmap();
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), &bytes[4], units_.size() * 4);
  replacements_ = bytes.substr(4 + trie_bytes, size - 4 - trie_bytes);

  require_utf8(replacements_, "the precompiled_charsmap");
  for (const std::uint32_t unit : units_) {
    if ((unit & kLeaf) == 0) continue;
    const std::size_t place = unit & ~kLeaf;
    if (place >= replacements_.size() || is_continuation(replacements_[place]) ||
        strnlen(&replacements_[place], kMaxReplacementBytes + 1) > kMaxReplacementBytes) {
      refuse_charsmap();
    }
  }
}

std::optional<std::string_view> Charsmap::replacement(std::string_view text) const {
  const auto unit_at = [&](std::uint32_t place) { return place < units_.size() ? units_[place] : 0; };
  std::uint32_t place = unit_offset(unit_at(0));
  for (const unsigned char byte : text) {
    place ^= byte;
    const std::uint32_t unit = unit_at(place);
    if (byte == 0 || unit_label(unit) != byte) break;
    place ^= unit_offset(unit);
    if (!unit_has_leaf(unit)) continue;
    if ((unit_at(place) & kLeaf) == 0) refuse_charsmap();
    return &replacements_[unit_at(place) & ~kLeaf];
  }
  return std::nullopt;
}

void Charsmap::append_grapheme(std::string_view grapheme, std::string& result) const {
  if (grapheme.size() > 1 && grapheme.size() <= kMaxGraphemeBytes) {
    if (const auto whole = replacement(grapheme)) {
      result += *whole;
      return;
    }
  }
  for_each_character(
      grapheme, [&](std::string_view character) { result += replacement(character).value_or(character); });
}

std::string Charsmap::normalize(std::string_view text) const {
  std::string result;
  result.reserve(text.size());
  std::size_t start = 0;  // Of the grapheme at hand.
  utf8proc_int32_t previous = 0;
  utf8proc_int32_t state = 0;
  for_each_character(text, [&](std::string_view character) {
    const auto code = static_cast<utf8proc_int32_t>(code_point(character));
    const bool is_plain = previous < 0x80 && code < 0x80 && previous != '\r';
    if (is_plain) state = 0;
    if (is_plain || utf8proc_grapheme_break_stateful(previous, code, &state)) {
      const std::size_t end = character.data() - text.data();
      append_grapheme(text.substr(start, end - start), result);
      start = end;
    }
    previous = code;
  });
  append_grapheme(text.substr(start), result);
  return result;
}

}  // namespace quire
