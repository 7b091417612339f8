// What GBNF and Lark have in common: named rules, alternatives, groups, repeats and quoted strings.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/cfg/expression.h"

namespace quire::grammar {

Expression repeat_of(Expression body, int least, int most);

class NotationReader {
 public:
  static constexpr int kMostCount = 1'000'000;

  NotationReader(std::string_view text, Rules& rules, Budget& budget);
  virtual ~NotationReader() = default;

 protected:
  struct Counts {
    int least;
    int most;
  };

  // Moves to the next piece of a rule's body, and says whether there is one.
  virtual bool body_continues(bool in_group) = 0;
  // Takes the bracket that opens a group, and returns the one that closes it. `]` makes the group optional.
  virtual std::optional<char> take_opening() = 0;
  virtual std::optional<Counts> take_counts();
  virtual Expression read_element() = 0;

  // It does not recurse, and the expression's depth is bounded however deep the groups are.
  Expression read_body();

  Expression call(std::string_view name);
  void define(std::string_view name, Expression body);  // `name` is a piece of the text, as for call().
  Expression finish(std::string_view start);
  expr::Call as_rule(Expression body);

  bool at_end() const { return rest_.empty(); }
  char peek(std::size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  bool take(std::string_view piece);
  std::string_view take_bytes(std::size_t count);
  void expect(std::string_view piece);
  void skip_any_of(std::string_view bytes);
  int read_count();
  char32_t read_char();       // Which may be an escape.
  std::string read_string();  // With its quotes.

  [[noreturn]] void fail(std::string_view cause) const { fail_at(rest_, cause); }
  [[noreturn]] void fail_at(std::string_view piece, std::string_view cause) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

  std::string_view rest_;  // What has not been read.
  Rules& rules_;
  Budget& budget_;

 private:
  struct Symbol {
    int rule = 0;
    bool defined = false;
  };

  Symbol& symbol(std::string_view name);
  char32_t read_hex(int digits);

  std::string_view text_;
  std::map<std::string_view, Symbol> symbols_;  // A key is the first mention in the text.
};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
inline bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }
inline bool is_name_char(char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '-'; }

}  // namespace quire::grammar
