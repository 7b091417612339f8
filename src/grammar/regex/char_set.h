// Sets of Unicode scalar values.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace quire::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;
inline constexpr char32_t kFirstSurrogate = 0xD800;
inline constexpr char32_t kLastSurrogate = 0xDFFF;

struct CharRange {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const CharRange&) const = default;
};

// Ascending, apart from each other, and without surrogates.
using CharSet = std::vector<CharRange>;

// Of ranges in any order, which may overlap.
CharSet char_set(std::vector<CharRange> ranges);
CharSet complement(const CharSet& set);
bool contains(const CharSet& set, char32_t character);

// Removes the first character and returns it. Nothing if the text is empty or does not start with UTF-8.
std::optional<char32_t> take_char(std::string_view& utf8);

}  // namespace quire::grammar
