#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire {

inline constexpr std::string_view kByteOrderMark = "\uFEFF";

// How some bytes begin. A character that is not whole spans as many bytes as could start one, and at
// least one: that is what Unicode has a decoder replace by a single U+FFFD.
struct Utf8Start {
  enum Kind { kWhole, kCutOff, kInvalid } kind;
  std::size_t size;
};
Utf8Start scan_utf8(std::string_view bytes);

// Fails with "`what` is not valid UTF-8" and the place.
void require_utf8(std::string_view bytes, std::string_view what);

// The rest take valid UTF-8, which must not be empty where a character is asked for.

inline bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

inline std::string_view first_character(std::string_view text) {
  std::size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  return text.substr(0, size);
}

inline std::string_view last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  return text.substr(start);
}

// BPE calls this for each character, so it is inline and does not validate again, as utf8proc would.
inline char32_t code_point(std::string_view character) {
  const auto lead = static_cast<unsigned char>(character[0]);
  char32_t code = character.size() == 1 ? lead : lead & (0x7F >> character.size());
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

// Calls `visit` with the bytes of each character.
template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const std::string_view character = first_character(text);
    visit(character);
    text.remove_prefix(character.size());
  }
}

// The text less the characters at its start, or its end, whose code points satisfy `drop`.
template <typename Drop>
std::string_view trim_start(std::string_view text, Drop drop) {
  while (!text.empty() && drop(code_point(first_character(text)))) {
    text.remove_prefix(first_character(text).size());
  }
  return text;
}

template <typename Drop>
std::string_view trim_end(std::string_view text, Drop drop) {
  while (!text.empty() && drop(code_point(last_character(text)))) {
    text.remove_suffix(last_character(text).size());
  }
  return text;
}

void append_utf8(std::string& text, char32_t code);

// Unicode's White_Space property.
bool is_white_space(char32_t code);

struct NormalForm {
  bool composed;    // NFC, and not NFD.
  bool compatible;  // With a K.
};
std::string normalize_unicode(std::string_view text, NormalForm form);

// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// A name from a file, fit for a one-line message: quoted, escaped and cut short.
std::string excerpt(std::string_view text);

}  // namespace quire
