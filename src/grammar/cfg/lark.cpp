// Lark's notation, read as a plain context-free grammar: a terminal may end wherever its pattern can, and
// what only shapes a parse tree (`?rule`, `!rule`, priorities and aliases) is skipped.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "grammar/cfg/notation_reader.h"
#include "grammar/cfg/notations.h"
#include "grammar/regex/regex.h"
#include "text/utf8.h"

namespace quire::grammar {
namespace {

struct CommonTerminal {
  std::string_view name;
  std::string_view pattern;
};

constexpr auto kCommon = std::to_array<CommonTerminal>({
    {"DIGIT", R"(\d)"},
    {"HEXDIGIT", R"([\dA-Fa-f])"},
    {"INT", R"(\d+)"},
    {"SIGNED_INT", R"([-+]?\d+)"},
    {"DECIMAL", R"(\d+\.\d*|\.\d+)"},
    {"_EXP", R"([Ee][-+]?\d+)"},
    {"FLOAT", R"(\d+[Ee][-+]?\d+|(\d+\.\d*|\.\d+)([Ee][-+]?\d+)?)"},
    {"SIGNED_FLOAT", R"([-+]?(\d+[Ee][-+]?\d+|(\d+\.\d*|\.\d+)([Ee][-+]?\d+)?))"},
    {"NUMBER", R"((\d+\.?\d*|\.\d+)([Ee][-+]?\d+)?)"},
    {"SIGNED_NUMBER", R"([-+]?(\d+\.?\d*|\.\d+)([Ee][-+]?\d+)?)"},
    {"ESCAPED_STRING", R"("(\\[^\n]|[^\n"\\])*")"},
    {"LCASE_LETTER", "[a-z]"},
    {"UCASE_LETTER", "[A-Z]"},
    {"LETTER", "[A-Za-z]"},
    {"WORD", "[A-Za-z]+"},
    {"CNAME", R"([A-Z_a-z]\w*)"},
    {"WS_INLINE", R"([\t ]+)"},
    {"WS", R"([\t\n\f\r ]+)"},
    {"CR", R"(\r)"},
    {"LF", R"(\n)"},
    {"NEWLINE", R"((\n|\r\n)+)"},
    {"SH_COMMENT", R"(#[^\n]*)"},
    {"CPP_COMMENT", R"(//[^\n]*)"},
    {"C_COMMENT", R"(/\*([^*]|\*+[^*/])*\*+/)"},
    {"SQL_COMMENT", R"(--[^\n]*)"},
});

bool is_terminal(std::string_view name) {
  const std::size_t first = name.find_first_not_of('_');
  return first != std::string_view::npos && is_upper(name[first]);
}

class LarkReader : NotationReader {
 public:
  using NotationReader::NotationReader;

  Expression read() {
    ignored_ = as_rule({});
    expr::Choice ignorable;
    for (skip_lines(); !at_end(); skip_lines()) {
      if (!take("%")) {
        read_definition();
      } else if (const std::string_view directive = read_name(); directive == "import") {
        read_import();
      } else if (directive == "ignore") {
        in_terminal_ = true;
        ignorable.options.push_back(read_body());
      } else {
        refuse_directive(directive);
      }
    }
    rules_[ignored_.rule] = repeat_of(std::move(ignorable), 0, expr::Repeat::kEndless);
    return finish("start");
  }

 private:
  void read_definition() {
    skip_any_of("?!");
    const std::string_view name = read_name();
    if (take(".")) {
      take("-");
      read_count();
      skip_space();
    }
    if (peek() == '[') fail("a rule's options, such as [lazy] or [max_tokens=...], are not supported");
    if (peek() == '{') fail("templates are not supported");
    if (take("::")) fail("a rule's parameters are not supported");
    expect(":");
    in_terminal_ = is_terminal(name);
    define(name, read_body());
  }

  void read_import() {
    if (read_name() != "common") fail("%import supports only the terminals of common");
    if (take("(")) {
      for (bool more = true; more; more = take(",")) {
        const std::string_view name = read_name();
        import_as(name, name);
      }
      return expect(")");
    }
    expect(".");
    const std::string_view name = read_name();
    import_as(name, take("->") ? read_name() : name);
  }

  void import_as(std::string_view name, std::string_view alias) {
    const auto* common = std::ranges::find(kCommon, name, &CommonTerminal::name);
    if (common == kCommon.end()) fail(fmt::format("common has no terminal {}", excerpt(name)));
    define(alias, expr::Language{compile_regex(common->pattern, Match::kWhole, budget_)});
  }

  // A body ends with its line, unless a group is open or the next line begins with `|`.
  bool body_continues(bool in_group) override {
    skip_space();
    if (take("->")) read_name();
    if (!at_end() && peek() != '\n') return true;
    skip_lines();
    return !at_end() && (in_group || peek() == '|');
  }

  std::optional<char> take_opening() override {
    if (take("(")) return ')';
    return take("[") ? std::optional(']') : std::nullopt;
  }

  std::optional<Counts> take_counts() override {
    if (!take("~")) return NotationReader::take_counts();
    skip_space();
    const int least = read_count();
    return Counts{least, take_range_dots() ? read_count() : least};
  }

  Expression read_element() override {
    if (peek() == '"') return lexeme(read_quoted());
    if (peek() == '/') return lexeme(read_regex());
    if (take("%")) refuse_directive(read_name());
    if (peek() == '<') fail("tokens such as <think> or <[1000]> are not supported; write text in quotes");
    if (!is_name_char(peek())) fail_expecting("a string, a regex, a name or a group");
    const std::string_view name = read_name();
    if (is_terminal(name)) return lexeme(call(name));
    if (in_terminal_) fail(fmt::format("a terminal cannot use the rule {}", excerpt(name)));
    return call(name);
  }

  // What %ignore names may follow each terminal of a rule.
  Expression lexeme(Expression terminal) const {
    if (in_terminal_) return terminal;
    expr::Sequence sequence;
    sequence.parts.push_back(std::move(terminal));
    sequence.parts.emplace_back(ignored_);
    return sequence;
  }

  Expression read_quoted() {
    std::string text = read_string();
    if (!is_name_char(peek(1)) && take("i")) return in_any_case(text);
    if (!take_range_dots()) return expr::Literal{std::move(text)};
    const char32_t first = only_char(text);
    const char32_t last = only_char(read_string());
    if (last < first) fail("a range of characters runs backwards");
    return expr::Chars{char_set({{first, last}})};
  }

  Expression in_any_case(std::string_view text) {
    constexpr char32_t kCaseBit = 'a' ^ 'A';
    expr::Sequence sequence;
    for (const char byte : text) {
      budget_.spend(20);
      if (is_continuation(byte)) fail("a string with the flag i must be ASCII; use a regex");
      const char32_t code = static_cast<std::uint8_t>(byte);
      const char32_t other = is_letter(byte) ? code ^ kCaseBit : code;
      sequence.parts.emplace_back(expr::Chars{char_set({{code, code}, {other, other}})});
    }
    return sequence;
  }

  char32_t only_char(std::string_view text) const {
    if (text.empty() || first_character(text) != text) fail("each end of a range must be one character");
    return code_point(text);
  }

  Expression read_regex() {
    std::size_t end = 1;
    for (; peek(end) != '/'; end += peek(end) == '\\' ? 2 : 1)
      if (end >= rest_.size() || peek(end) == '\n') fail("a regex is not closed");
    const std::string_view pattern = take_bytes(end + 1).substr(1, end - 1);
    const std::string_view flags = take_bytes(rest_.find_first_not_of("ilmsux"));
    if (flags.find_first_of("lmx") != std::string_view::npos)
      fail("a regex supports only the flags i, s and u");
    const auto has = [&](char flag) { return flags.find(flag) != std::string_view::npos; };
    const std::string regex = fmt::format("(?{}{}s){}", has('i') ? "i" : "", has('s') ? "" : "-", pattern);
    try {
      return expr::Language{compile_regex(regex, Match::kWhole, budget_)};
    } catch (const OverBudget&) {
      throw;
    } catch (const Refusal& refusal) {
      // It shows the leading flags, as the offset in the cause counts them.
      fail(fmt::format("in the regex {}: {}", excerpt(regex), refusal.what()));
    }
  }

  [[noreturn]] void refuse_directive(std::string_view name) const {
    fail(fmt::format("the directive {} is not supported", excerpt(fmt::format("%{}", name))));
  }

  // These two take the space around what they read.

  std::string_view read_name() {
    skip_space();
    std::size_t size = 0;
    while (is_name_char(peek(size)) && rest_.substr(size, 2) != "->") ++size;
    if (size == 0) fail_expecting("a name");
    const std::string_view name = take_bytes(size);
    skip_space();
    return name;
  }

  bool take_range_dots() {
    skip_space();
    if (!take("..")) return false;
    skip_space();
    return true;
  }

  void skip_space() {
    skip_any_of(" \t\r");
    if (take("#") || take("//")) take_bytes(rest_.find('\n'));
  }

  void skip_lines() {
    skip_space();
    while (take("\n")) skip_space();
  }

  expr::Call ignored_{};      // Any number of what %ignore names.
  bool in_terminal_ = false;  // Whether the body in progress is a terminal's.
};

}  // namespace

Expression read_lark(std::string_view text, Rules& rules, Budget& budget) {
  return LarkReader(text, rules, budget).read();
}

}  // namespace quire::grammar
