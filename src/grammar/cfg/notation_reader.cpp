#include "grammar/cfg/notation_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "text/utf8.h"

namespace quire::grammar {
namespace {

// A rule's body, or a bracket that is still open.
struct Group {
  std::string_view place;
  char closing = '\0';
  std::vector<Expression> options;
  std::vector<Expression> parts;  // Of the option in progress.

  void end_option() {
    Expression option =
        parts.size() == 1 ? std::move(parts[0]) : Expression(expr::Sequence{std::move(parts)});
    options.push_back(std::move(option));
    parts.clear();
  }

  Expression end() {
    end_option();
    Expression all =
        options.size() == 1 ? std::move(options[0]) : Expression(expr::Choice{std::move(options)});
    if (closing == ']') return repeat_of(std::move(all), 0, 1);
    return all;
  }
};

}  // namespace

Expression repeat_of(Expression body, int least, int most) {
  expr::Repeat repeat{.least = least, .most = most};
  repeat.body.push_back(std::move(body));
  return repeat;
}

NotationReader::NotationReader(std::string_view text, Rules& rules, Budget& budget)
    : rest_(text), rules_(rules), budget_(budget), text_(text) {
  while (!at_end()) {
    budget_.spend();
    const Utf8Start start = scan_utf8(rest_);
    if (start.kind != Utf8Start::kWhole) fail("the text is not valid UTF-8");
    take_bytes(start.size);
  }
  rest_ = text;
  take(kByteOrderMark);
}

Expression NotationReader::read_body() {
  // At each multiple of this depth a group becomes a rule, so that an expression is never much deeper.
  constexpr std::size_t kGroupsPerRule = 16;
  std::vector<Group> open(1);
  while (body_continues(open.size() > 1)) {
    budget_.spend(20);
    const std::string_view place = rest_;
    Group& group = open.back();
    if (take("|")) {
      group.end_option();
    } else if (const std::optional<char> closing = take_opening()) {
      open.push_back({.place = place, .closing = *closing});
    } else if (open.size() > 1 && take({&group.closing, 1})) {
      Expression whole = group.end();
      open.pop_back();
      if (open.size() % kGroupsPerRule == 0) whole = as_rule(std::move(whole));
      open.back().parts.push_back(std::move(whole));
    } else if (const std::optional<Counts> counts = take_counts()) {
      if (group.parts.empty()) fail_at(place, "there is nothing to repeat");
      if (counts->least > counts->most) fail_at(place, "a repeat's least count is above its greatest");
      Expression& operand = group.parts.back();
      if (std::holds_alternative<expr::Repeat>(operand)) operand = as_rule(std::move(operand));
      operand = repeat_of(std::move(operand), counts->least, counts->most);
    } else {
      group.parts.push_back(read_element());
    }
  }
  if (open.size() > 1) fail_at(open.back().place, "a group is not closed");
  return open.back().end();
}

std::optional<NotationReader::Counts> NotationReader::take_counts() {
  constexpr int kEndless = expr::Repeat::kEndless;
  if (take("?")) return Counts{0, 1};
  if (take("*")) return Counts{0, kEndless};
  if (take("+")) return Counts{1, kEndless};
  if (!take("{")) return std::nullopt;
  const auto next = [&] {
    skip_any_of(" \t\r\n");
    return peek();
  };
  const int least = next() == ',' ? 0 : read_count();
  int most = least;
  if (next() == ',') {
    take(",");
    most = next() == '}' ? kEndless : read_count();
    next();
  }
  expect("}");
  return Counts{least, most};
}

NotationReader::Symbol& NotationReader::symbol(std::string_view name) {
  budget_.spend(20 + std::ssize(name));
  const auto [known, is_new] = symbols_.try_emplace(name, Symbol{.rule = static_cast<int>(rules_.size())});
  if (is_new) rules_.emplace_back();
  return known->second;
}

Expression NotationReader::call(std::string_view name) { return expr::Call{symbol(name).rule}; }

void NotationReader::define(std::string_view name, Expression body) {
  Symbol& named = symbol(name);
  if (std::exchange(named.defined, true)) fail_at(name, fmt::format("{} is defined twice", excerpt(name)));
  rules_[named.rule] = std::move(body);
}

Expression NotationReader::finish(std::string_view start) {
  for (const auto& [name, named] : symbols_)
    if (!named.defined) fail_at(name, fmt::format("{} is not defined", excerpt(name)));
  if (!symbols_.contains(start)) throw Refusal(fmt::format("the grammar has no rule {}", excerpt(start)));
  return call(start);
}

expr::Call NotationReader::as_rule(Expression body) {
  rules_.push_back(std::move(body));
  return expr::Call{static_cast<int>(rules_.size()) - 1};
}

bool NotationReader::take(std::string_view piece) {
  if (!rest_.starts_with(piece)) return false;
  rest_.remove_prefix(piece.size());
  return true;
}

std::string_view NotationReader::take_bytes(std::size_t count) {
  const std::string_view piece = rest_.substr(0, count);
  rest_.remove_prefix(piece.size());
  return piece;
}

void NotationReader::expect(std::string_view piece) {
  if (!take(piece)) fail_expecting(excerpt(piece));
}

void NotationReader::skip_any_of(std::string_view bytes) { take_bytes(rest_.find_first_not_of(bytes)); }

int NotationReader::read_count() {
  if (!is_digit(peek())) fail_expecting("a number");
  int count = 0;
  while (is_digit(peek())) {
    count = 10 * count + (take_bytes(1)[0] - '0');
    if (count > kMostCount) fail(fmt::format("a number is above {}", kMostCount));
  }
  return count;
}

char32_t NotationReader::read_hex(int digits) {
  const std::string_view piece = rest_.substr(0, digits);
  std::uint32_t code = 0;
  if (std::from_chars(piece.data(), piece.data() + piece.size(), code, 16).ptr - piece.data() != digits)
    fail_expecting(fmt::format("{} hex digits", digits));
  take_bytes(digits);
  return code;
}

char32_t NotationReader::read_char() {
  constexpr std::string_view kEscapes = "0abefnrtv";
  constexpr std::string_view kControls{"\0\a\b\x1B\f\n\r\t\v", kEscapes.size()};
  const bool escaped = take("\\");
  if (at_end()) fail_expecting("a character");
  const std::string_view character = take_bytes(first_character(rest_).size());
  if (!escaped) return code_point(character);
  const char letter = character[0];
  if (letter == 'x') return read_hex(2);
  if (letter == 'u') return read_hex(4);
  if (letter == 'U') return read_hex(8);
  if (const std::size_t at = kEscapes.find(letter); at != std::string_view::npos) return kControls[at];
  if (letter >= ' ' && letter <= '~' && !is_letter(letter) && !is_digit(letter)) return letter;
  fail_at(character, fmt::format("a backslash before {} is not a known escape", excerpt(character)));
}

std::string NotationReader::read_string() {
  constexpr char32_t kFirstLowSurrogate = 0xDC00;
  const std::string_view place = rest_;
  expect("\"");
  std::string text;
  while (!take("\"")) {
    budget_.spend(2);
    if (at_end()) fail_at(place, "a string is not closed");
    char32_t code = read_char();
    if (code >= kFirstSurrogate && code < kFirstLowSurrogate && take("\\u")) {
      const char32_t low = read_hex(4);
      if (low >= kFirstLowSurrogate && low <= kLastSurrogate)
        code = 0x10000 + ((code - kFirstSurrogate) << 10) + (low - kFirstLowSurrogate);
    }
    if (code > kLastChar || (code >= kFirstSurrogate && code <= kLastSurrogate))
      fail(fmt::format("U+{:X} is not a character", static_cast<std::uint32_t>(code)));
    append_utf8(text, code);
  }
  return text;
}

void NotationReader::fail_at(std::string_view piece, std::string_view cause) const {
  const std::string_view before = text_.substr(0, piece.data() - text_.data());
  throw Refusal(fmt::format("line {}: {}", 1 + std::ranges::count(before, '\n'), cause));
}

void NotationReader::fail_expecting(std::string_view what) const {
  const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
  fail(fmt::format("expected {} at {}", what, line.empty() ? "the end of the line" : excerpt(line)));
}

}  // namespace quire::grammar
