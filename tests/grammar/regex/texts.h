// Texts for tests of automata.
#pragma once

#include <utf8proc.h>

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/regex/regex.h"

namespace quire::grammar::test {

inline Budget ample_budget() { return {200'000'000, "over budget"}; }

inline DfaPtr compiled(std::string_view pattern, Match match = Match::kWhole) {
  Budget budget = ample_budget();
  return compile_regex(pattern, match, budget);
}

inline std::string utf8_of(char32_t character) {
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(static_cast<int>(character), bytes)};
}

// All texts of up to `max_length` letters, the shortest first.
inline std::vector<std::string> all_texts(std::initializer_list<const char*> letters, int max_length) {
  std::vector<std::string> texts{""};
  std::size_t next = 0;
  for (int length = 0; length < max_length; ++length) {
    for (const std::size_t end = texts.size(); next < end; ++next)
      for (const char* letter : letters) texts.push_back(texts[next] + letter);
  }
  return texts;
}

// Random patterns in the syntax that ECMA-262 and PCRE2 share.
class PatternMaker {
 public:
  explicit PatternMaker(std::uint32_t seed) : random_(seed) {}

  std::string pattern(int depth) {
    std::string text = sequence(depth);
    while (random_() % 4 == 0) text += "|" + sequence(depth);
    return text;
  }

 private:
  std::string pick(std::initializer_list<const char*> options) {
    return options.begin()[random_() % options.size()];
  }

  std::string sequence(int depth) {
    std::string text;
    for (auto items = random_() % 5; items > 0; --items) text += item(depth);
    return text;
  }

  std::string item(int depth) {
    const auto kind = random_() % (depth == 0 ? 6 : 10);
    if (kind == 0) return pick({"^", "$", "\\b", "\\B", "\\A", "\\z"});
    std::string text;
    if (kind < 6) {
      text = pick({"a", "a", "b", "B", "é", "\\n", ".", "\\w", "\\W", "\\s", "\\S", "[ab]", "[^a]", "[^\\nb]",
                   "[b-ü]"});
    } else {
      text = pick({"(", "(", "(?:", "(?=", "(?!", "(?i:", "(?s:"});
      text += pattern(depth - 1) + ")";
    }
    return text +
           pick({"", "", "", "", "", "*", "+", "?", "*?", "{2}", "{0,2}", "{2,3}", "{1,3}?", "{2,}", "{0}"});
  }

  std::mt19937 random_;
};

}  // namespace quire::grammar::test
