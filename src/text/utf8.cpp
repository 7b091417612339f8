#include "text/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace quire {

namespace {

// The size of the character that starts `bytes`, or a negative number if no whole and valid one does.
utf8proc_ssize_t valid_character_size(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
}

// Whether some continuation bytes would make a character of `start`. If any do, the lowest or the highest do.
bool can_be_completed(std::string_view start) {
  return valid_character_size(std::string(start) + "\x80\x80\x80") > 0 ||
         valid_character_size(std::string(start) + "\xBF\xBF\xBF") > 0;
}

}  // namespace

Utf8Start scan_utf8(std::string_view bytes) {
  if (static_cast<unsigned char>(bytes[0]) < 0x80) return {Utf8Start::kWhole, 1};  // Most text is ASCII.
  if (const auto size = valid_character_size(bytes); size > 0)
    return {Utf8Start::kWhole, static_cast<std::size_t>(size)};
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    if (!can_be_completed(bytes.substr(0, size + 1)))
      return {Utf8Start::kInvalid, std::max<std::size_t>(size, 1)};
  }
  return {Utf8Start::kCutOff, bytes.size()};
}

void require_utf8(std::string_view bytes, std::string_view what) {
  for (std::size_t at = 0; at < bytes.size();) {
    const Utf8Start start = scan_utf8(bytes.substr(at));
    if (start.kind != Utf8Start::kWhole) fail("{} is not valid UTF-8 at byte {}", what, at);
    at += start.size;
  }
}

void append_utf8(std::string& text, char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  text.append(reinterpret_cast<const char*>(bytes.data()), size);
}

bool is_white_space(char32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string normalize_unicode(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (form.compatible ? UTF8PROC_COMPAT : 0) |
                                     (form.composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
  std::vector<utf8proc_int32_t> codes;
  for_each_character(text, [&](std::string_view character) {
    std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the longest decomposition.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code_point(character)),
                                               parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });

  // utf8proc_map would order the marks too, but in time quadratic in the length of a run of them.
  const auto mark_class = [](utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; };
  for (auto start = codes.begin(); start != codes.end();) {
    const auto end = std::ranges::find(start, codes.end(), 0, mark_class);
    if (end - start > 1) std::ranges::stable_sort(start, end, {}, mark_class);
    start = end == codes.end() ? end : end + 1;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));

  std::string result;
  for (const utf8proc_int32_t code : codes) append_utf8(result, code);
  return result;
}

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string excerpt(std::string_view text) { return fmt::format("{:?}", text.substr(0, 60)); }

}  // namespace quire
