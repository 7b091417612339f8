#include "grammar/regex/char_set.h"

#include <utf8proc.h>

#include <algorithm>

namespace quire::grammar {

CharSet char_set(std::vector<CharRange> ranges) {
  std::ranges::sort(ranges);
  CharSet set;
  const auto add = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (set.empty() || first > set.back().last + 1) return set.push_back({first, last});
    set.back().last = std::max(set.back().last, last);
  };
  for (const auto [first, last] : ranges) add(first, std::min<char32_t>(last, kFirstSurrogate - 1));
  for (const auto [first, last] : ranges)
    add(std::max<char32_t>(first, kLastSurrogate + 1), std::min(last, kLastChar));
  return set;
}

CharSet complement(const CharSet& set) {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const auto [first, last] : set) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kLastChar});
  return char_set(std::move(gaps));
}

bool contains(const CharSet& set, char32_t character) {
  const auto range = std::ranges::lower_bound(set, character, {}, &CharRange::last);
  return range != set.end() && range->first <= character;
}

std::optional<char32_t> take_char(std::string_view& utf8) {
  utf8proc_int32_t character = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(utf8.data());
  const auto length = utf8proc_iterate(bytes, std::ssize(utf8), &character);
  if (length <= 0) return std::nullopt;
  utf8.remove_prefix(length);
  return character;
}

}  // namespace quire::grammar
