// Reads the text of a regex: its punctuation, and all that stands for characters.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "grammar/regex/regex.h"

namespace quire::grammar::regex {

const CharSet& word_chars();
const CharSet& line_terminators();

class Scanner {
 public:
  Scanner(std::string_view pattern, Match match, Budget& budget);

  std::size_t offset() const { return offset_; }  // In code points.
  void go_back(std::size_t offset) { offset_ = offset; }
  bool at_end() const { return offset_ == text_.size(); }
  bool at(std::u32string_view text) const { return rest().starts_with(text); }
  bool at_one_of(std::u32string_view chars) const;

  // Passes the text if it comes next.
  bool take(std::u32string_view text);
  char32_t take_any();

  // Decimal. It saturates at INT_MAX.
  std::optional<int> take_number();

  // A literal character, an escape or a class in brackets.
  CharSet take_chars(bool ignore_case);

  [[noreturn]] static void refuse(const std::string& cause, std::size_t offset);

 private:
  std::u32string_view rest() const { return std::u32string_view(text_).substr(offset_); }

  CharSet take_class(bool ignore_case);
  void refuse_posix_class() const;
  std::optional<CharSet> take_class_escape(bool ignore_case);
  std::optional<CharSet> take_property(bool ignore_case);
  char32_t take_literal();
  char32_t take_escaped();
  std::optional<char32_t> take_code_point(std::size_t digits);
  std::optional<char32_t> take_digits(int base, std::size_t least, std::size_t most);

  std::u32string text_;
  std::size_t offset_ = 0;
  Match match_;
  Budget& budget_;
};

}  // namespace quire::grammar::regex
