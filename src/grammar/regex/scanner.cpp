#include "grammar/regex/scanner.h"

#include <algorithm>
#include <climits>
#include <cstdint>

#include "grammar/regex/unicode.h"

namespace quire::grammar::regex {
namespace {

constexpr int kStepsPerChar = 16;  // For the node that it may become, too.
constexpr std::size_t kMaxNameLength = 64;
constexpr char32_t kFirstLowSurrogate = 0xDC00;
constexpr std::u32string_view kLetters = U"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

const CharSet& white_space() {
  static const CharSet set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
                              {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                              {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
  return set;
}

int digit_value(char32_t c) {
  if (c >= '0' && c <= '9') return static_cast<int>(c - '0');
  if (c >= 'a' && c <= 'f') return static_cast<int>(c - 'a' + 10);
  if (c >= 'A' && c <= 'F') return static_cast<int>(c - 'A' + 10);
  return INT_MAX;
}

}  // namespace

const CharSet& word_chars() {
  static const CharSet set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return set;
}

const CharSet& line_terminators() {
  static const CharSet set = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
  return set;
}

Scanner::Scanner(std::string_view pattern, Match match, Budget& budget) : match_(match), budget_(budget) {
  while (!pattern.empty()) {
    budget.spend();
    const auto character = take_char(pattern);
    if (!character) refuse("invalid UTF-8", text_.size());
    text_ += *character;
  }
}

void Scanner::refuse(const std::string& cause, std::size_t offset) {
  throw Refusal("the regex has " + cause + " at offset " + std::to_string(offset));
}

bool Scanner::at_one_of(std::u32string_view chars) const {
  return !at_end() && chars.find(text_[offset_]) != std::u32string_view::npos;
}

bool Scanner::take(std::u32string_view text) {
  if (!at(text)) return false;
  budget_.spend(kStepsPerChar);
  offset_ += text.size();
  return true;
}

char32_t Scanner::take_any() {
  if (at_end()) refuse("an unexpected end", offset_);
  budget_.spend(kStepsPerChar);
  return text_[offset_++];
}

std::optional<int> Scanner::take_number() {
  std::optional<int> number;
  while (const auto digit = take_digits(10, 1, 1))
    number = std::min<std::int64_t>(std::int64_t{number.value_or(0)} * 10 + *digit, INT_MAX);
  return number;
}

CharSet Scanner::take_chars(bool ignore_case) {
  if (at(U"[")) return take_class(ignore_case);
  if (auto set = take_class_escape(ignore_case)) return std::move(*set);
  const char32_t character = take_literal();
  const CharSet set = char_set({{character, character}});
  return ignore_case ? with_other_cases(set, budget_) : set;
}

CharSet Scanner::take_class(bool ignore_case) {
  const std::size_t start = offset_++;
  const bool is_negated = take(U"^");
  std::vector<CharRange> literals;
  std::vector<CharRange> ranges;
  const auto take_escape = [&] {
    const auto set = take_class_escape(ignore_case);
    if (set) ranges.insert(ranges.end(), set->begin(), set->end());
    return set.has_value();
  };
  while (!take(U"]")) {
    if (at_end()) refuse("an unclosed [", start);
    if (match_ == Match::kAnywhere) refuse_posix_class();
    if (take_escape()) continue;
    const std::size_t item = offset_;
    CharRange range;
    range.first = range.last = take_literal();
    if (!at(U"-]") && take(U"-")) {
      if (take_escape()) {
        ranges.push_back({'-', '-'});  // As in `[.-\w]`.
      } else {
        range.last = take_literal();
      }
    }
    if (range.first > range.last) refuse("a range out of order", item);
    literals.push_back(range);
  }
  if (ignore_case) literals = with_other_cases(char_set(std::move(literals)), budget_);
  ranges.insert(ranges.end(), literals.begin(), literals.end());
  const CharSet set = char_set(std::move(ranges));
  return is_negated ? complement(set) : set;
}

// Validators disagree on `[[:alpha:]]`, and ECMA-262's reading is never the one that was meant.
void Scanner::refuse_posix_class() const {
  if (!at(U"[:")) return;
  const std::u32string_view name = rest().substr(2, kMaxNameLength);
  const std::size_t length = name.find_first_not_of(kLetters);
  if (length > 0 && length < name.size() && name.substr(length).starts_with(U":]"))
    refuse("an unsupported POSIX class", offset_);
}

std::optional<CharSet> Scanner::take_class_escape(bool ignore_case) {
  if (!at(U"\\")) return std::nullopt;
  if (take(U"\\d")) return CharSet{{'0', '9'}};
  if (take(U"\\D")) return complement({{'0', '9'}});
  if (take(U"\\w")) return word_chars();
  if (take(U"\\W")) return complement(word_chars());
  if (take(U"\\s")) return white_space();
  if (take(U"\\S")) return complement(white_space());
  return take_property(ignore_case);
}

std::optional<CharSet> Scanner::take_property(bool ignore_case) {
  const std::size_t start = offset_;
  const bool is_negated = take(U"\\P");
  if (!is_negated && !take(U"\\p")) return std::nullopt;
  std::string name;
  const auto take_name_char = [&] { name += static_cast<char>(std::min<char32_t>(take_any(), 0x7F)); };
  if (take(U"{")) {
    while (name.size() < kMaxNameLength && !take(U"}")) take_name_char();
  } else {
    take_name_char();
  }
  const CharSet* members = name.size() < kMaxNameLength ? find_property(name, budget_) : nullptr;
  if (members == nullptr) refuse("an unknown Unicode property", start);
  budget_.spend(8 * std::ssize(*members));
  const CharSet set = ignore_case ? with_other_cases(*members, budget_) : *members;
  return is_negated ? complement(set) : set;
}

char32_t Scanner::take_literal() { return take(U"\\") ? take_escaped() : take_any(); }

// What follows a backslash. An escape that means nothing stands for its character, as in Annex B.
char32_t Scanner::take_escaped() {
  if (const auto octal = take_digits(8, 1, at_one_of(U"0123") ? 3 : 2)) return *octal;
  const char32_t letter = take_any();
  constexpr std::u32string_view kControlNames = U"abefnrtv";
  if (const std::size_t index = kControlNames.find(letter); index != std::u32string_view::npos)
    return U"\a\b\x1B\f\n\r\t\v"[index];
  if (letter == 'c') {
    if (at_one_of(kLetters)) return take_any() % 32;
    --offset_;
    return '\\';
  }
  if (letter == 'x') return take_code_point(2).value_or(letter);
  if (letter == 'U') return take_code_point(8).value_or(letter);
  if (letter != 'u') return letter;

  const char32_t high = take_code_point(4).value_or(letter);
  const std::size_t after_high = offset_;
  if (high >= kFirstSurrogate && high < kFirstLowSurrogate && take(U"\\u")) {
    const char32_t low = take_digits(16, 4, 4).value_or(0);
    if (low >= kFirstLowSurrogate && low <= kLastSurrogate)
      return 0x10000 + ((high - kFirstSurrogate) << 10) + (low - kFirstLowSurrogate);
  }
  offset_ = after_high;
  return high;
}

// That many hexadecimal digits, or up to eight in braces.
std::optional<char32_t> Scanner::take_code_point(std::size_t digits) {
  const std::size_t start = offset_;
  const bool has_braces = take(U"{");
  const auto value = has_braces ? take_digits(16, 1, 8) : take_digits(16, digits, digits);
  if (!value || (has_braces && !take(U"}"))) {
    offset_ = start;
    return std::nullopt;
  }
  if (*value > kLastChar) refuse("a code point above U+10FFFF", start - 2);
  return value;
}

std::optional<char32_t> Scanner::take_digits(int base, std::size_t least, std::size_t most) {
  budget_.spend();
  char32_t value = 0;
  std::size_t count = 0;
  for (const char32_t c : rest().substr(0, most)) {
    if (digit_value(c) >= base) break;
    value = value * base + digit_value(c);
    ++count;
  }
  if (count < least) return std::nullopt;
  offset_ += count;
  return value;
}

}  // namespace quire::grammar::regex
