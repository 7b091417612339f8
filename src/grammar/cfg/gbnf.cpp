// GBNF, the notation of llama.cpp. Line breaks mean nothing here: a rule ends where the next one begins.
#include "grammar/cfg/notation_reader.h"
#include "grammar/cfg/notations.h"

namespace quire::grammar {
namespace {

class GbnfReader : NotationReader {
 public:
  using NotationReader::NotationReader;

  Expression read() {
    for (skip_space(); !at_end();) {
      const std::string_view name = take_name();
      if (name.empty()) fail_expecting("a rule's name");
      if (peek() == '[') fail("a rule's options are not supported");
      skip_space();
      expect("::=");
      define(name, read_body());
    }
    return finish("root");
  }

 private:
  bool body_continues(bool) override {
    skip_space();
    const std::string_view place = rest_;
    const bool named = !take_name().empty();
    skip_space();
    const bool rule_begins = named && take("::=");
    rest_ = place;
    return !at_end() && !rule_begins;
  }

  std::optional<char> take_opening() override {
    if (take("(=")) fail("a lookahead assertion is not supported");
    return take("(") ? std::optional(')') : std::nullopt;
  }

  Expression read_element() override {
    if (peek() == '"') return expr::Literal{read_string()};
    if (peek() == '[') return expr::Chars{read_class()};
    if (take(".")) return expr::Chars{complement({})};
    if (peek() == '<' || rest_.starts_with("!<"))
      fail("tokens such as <think> or <[1000]> are not supported; write text in quotes");
    const std::string_view name = take_name();
    if (name.empty()) fail_expecting("a string, a character class, a rule's name or a group");
    return call(name);
  }

  CharSet read_class() {
    const std::string_view place = take_bytes(1);
    const bool negated = take("^");
    std::vector<CharRange> ranges;
    while (!take("]")) {
      budget_.spend(10);
      if (at_end()) fail_at(place, "a character class is not closed");
      const char32_t first = read_char();
      const char32_t last = peek(1) != ']' && take("-") ? read_char() : first;
      if (last < first) fail("a range of characters runs backwards");
      ranges.push_back({first, last});
    }
    const CharSet set = char_set(std::move(ranges));
    return negated ? complement(set) : set;
  }

  // A dot is part of a name only inside it, so `word.*` is a name and any characters.
  std::string_view take_name() {
    std::size_t size = 0;
    while (is_name_char(peek(size)) || (size > 0 && peek(size) == '.' && is_name_char(peek(size + 1))))
      ++size;
    return take_bytes(size);
  }

  void skip_space() {
    for (skip_any_of(" \t\r\n"); peek() == '#'; skip_any_of(" \t\r\n"))
      take_bytes(rest_.find_first_of("\r\n"));
  }
};

}  // namespace

Expression read_gbnf(std::string_view text, Rules& rules, Budget& budget) {
  return GbnfReader(text, rules, budget).read();
}

}  // namespace quire::grammar
