#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "text/jinja/render_limits.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace quire::jinja {
namespace {

constexpr std::size_t kNotFound = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kNameBytes = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(&line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      text_before(next_tag());
      if (rest_.empty()) break;
      if (const std::size_t size = lone_tag_size(0, "raw", "-")) {
        raw(size);
        continue;
      }
      const char kind = take(2)[1];
      if (!accept("-")) accept("+");
      if (kind == '#') {
        comment();
      } else {
        tag(kind == '%');
      }
    }
    emit(Lexeme::kEnd, "");
    return std::move(lexemes_);
  }

 private:
  void emit(Lexeme::Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), *line_});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    *line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    take(text.size());
    return true;
  }

  bool is_one_of(std::size_t at, std::string_view bytes) const {
    return at < rest_.size() && bytes.find(rest_[at]) != kNotFound;
  }

  void skip_space() { take(rest_.size() - trim_start(rest_, is_space).size()); }

  std::size_t next_tag() const {
    std::size_t at = rest_.find('{');
    while (at != kNotFound && !is_one_of(at + 1, "{%#")) at = rest_.find('{', at + 1);
    return at;
  }

  // Takes the text up to the tag at `at`, if there is one, and emits what that tag does not strip.
  void text_before(std::size_t at) {
    std::string_view text = rest_.substr(0, at);
    if (at != kNotFound && is_one_of(at + 2, "-")) {
      text = trim_end(text, is_space);
    } else if (at != kNotFound && !is_one_of(at + 1, "{") && !is_one_of(at + 2, "+")) {
      // Only indentation goes: white space from the start of a line up to the tag.
      const std::size_t indent = text.rfind('\n') + 1;
      const std::size_t place = source_.size() - rest_.size();
      const bool starts_line = indent > 0 || place == 0 || source_[place - 1] == '\n';
      if (starts_line && trim_start(text.substr(indent), is_space).empty()) text = text.substr(0, indent);
    }
    if (!text.empty()) emit(Lexeme::kText, text);
    take(at);
  }

  // Takes the end of a tag, if it is next, and the white space that goes with it.
  bool accept_close(const std::string& close, bool is_block) {
    if (accept("-" + close)) {
      skip_space();
      return true;
    }
    if (is_block && accept("+" + close)) return true;
    if (!accept(close)) return false;
    if (is_block) accept("\n");
    return true;
  }

  // The size of the tag at `at` without its "%}", if it holds just `name` and perhaps one of `signs`. Else 0.
  std::size_t lone_tag_size(std::size_t at, std::string_view name, std::string_view signs) const {
    if (!rest_.substr(at).starts_with("{%")) return 0;
    const std::string_view inside = trim_start(rest_.substr(at + 2 + is_one_of(at + 2, "+-")), is_space);
    if (!inside.starts_with(name)) return 0;
    const std::size_t end = rest_.size() - trim_start(inside.substr(name.size()), is_space).size();
    return rest_.substr(end + is_one_of(end, signs)).starts_with("%}") ? end - at : 0;
  }

  // Alone among block tags, the one that opens a raw block leaves the line break after it.
  void raw(std::size_t opener_size) {
    take(opener_size);
    if (!accept("%}")) accept_close("%}", true);
    for (std::size_t at = rest_.find("{%"); at != kNotFound; at = rest_.find("{%", at + 1)) {
      const std::size_t closer_size = lone_tag_size(at, "endraw", "+-");
      if (closer_size == 0) continue;
      text_before(at);
      take(closer_size);
      accept_close("%}", true);
      return;
    }
    fail("a raw block is not closed with 'endraw'");
  }

  void comment() {
    const std::size_t end = rest_.find("#}");
    if (end == kNotFound) fail("a comment is not closed");
    take(end > 0 && is_one_of(end - 1, "+-") ? end - 1 : end);
    accept_close("#}", true);
  }

  void tag(bool is_block) {
    const int first_line = *line_;
    const std::string close = is_block ? "%}" : "}}";
    emit(is_block ? Lexeme::kOpenTag : Lexeme::kOpenPrint, "");
    for (int braces = 0;;) {  // Inside a dict, "}}" does not end the tag.
      skip_space();
      if (rest_.empty()) {
        *line_ = first_line;
        fail("a tag is not closed with '{}'", close);
      }
      const int line = *line_;
      if (braces == 0 && accept_close(close, is_block)) {
        lexemes_.push_back({Lexeme::kClose, close, line});
        return;
      }
      braces += is_one_of(0, "{") - is_one_of(0, "}");
      lexeme();
    }
  }

  void lexeme() {
    if (is_one_of(0, kDigits)) {
      number();
    } else if (is_one_of(0, kNameBytes)) {
      emit(Lexeme::kName, take(rest_.find_first_not_of(kNameBytes)));
      if (lexemes_.back().text.size() > kMaxNameBytes)
        fail("a name is over the limit of {} bytes", kMaxNameBytes);
    } else if (is_one_of(0, "'\"")) {
      string();
    } else if ((is_one_of(0, "=!<>") && is_one_of(1, "=")) || rest_.starts_with("//") ||
               rest_.starts_with("**")) {
      emit(Lexeme::kOperator, take(2));
    } else if (is_one_of(0, "+-*/%~[](){}<>=.:|,")) {
      emit(Lexeme::kOperator, take(1));
    } else {
      fail("unexpected character {}", excerpt(first_character(rest_)));
    }
  }

  void number() {
    const auto after_digits = [&](std::size_t at) { return rest_.find_first_not_of("0123456789_", at); };
    const std::size_t whole = after_digits(0);
    std::size_t end = whole;
    if (whole != kNotFound && lexemes_.back().text != ".") {  // In `a.0.1`, both are indexes.
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = after_digits(end + 1);
      if (is_one_of(end, "eE")) {
        const std::size_t exponent = end + 1 + is_one_of(end + 1, "+-");
        if (is_one_of(exponent, kDigits)) end = after_digits(exponent);
      }
    }
    emit(end == whole ? Lexeme::kInteger : Lexeme::kFloat, replace_all(take(end), "_", ""));
  }

  void string() {
    const int first_line = *line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.size() < 2) {
        *line_ = first_line;
        fail("a string is not closed");
      }
      if (accept("\\")) {
        escape(text);
      } else {
        text += take(1);
      }
    }
    emit(Lexeme::kString, text);
  }

  // As in Python, a backslash that starts no escape stays.
  void escape(std::string& text) {
    constexpr std::string_view kLetters = "abfnrtv\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    if (is_one_of(0, kLetters)) {
      text += kMeanings[kLetters.find(take(1))];
    } else if (is_one_of(0, "xuU")) {
      append_code(text, std::size_t{2} << std::string_view("xuU").find(take(1)), 16);
    } else if (is_one_of(0, "01234567")) {
      append_code(text, std::min<std::size_t>(rest_.find_first_not_of("01234567"), 3), 8);
    } else if (is_one_of(0, "N")) {
      fail("the escape \\N is not supported");
    } else if (!accept("\n")) {
      text += '\\';
    }
  }

  void append_code(std::string& text, std::size_t size, int base) {
    const std::string_view digits = take(size);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), code, base).ptr;
    if (std::cmp_not_equal(end - digits.begin(), size) || code > 0x10FFFF ||
        (code >= 0xD800 && code <= 0xDFFF)) {
      fail("an escape in a string gives no character");
    }
    append_utf8(text, code);
  }

  std::string_view source_, rest_;
  int* line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  std::string text = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace quire::jinja
