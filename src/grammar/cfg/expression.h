// What an output may be, as a context-free grammar. Requests, GBNF and Lark are all read into this.
#pragma once

#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "base/token.h"
#include "grammar/regex/dfa.h"

namespace quire::grammar {

struct Expression;

namespace expr {

struct Literal {
  std::string text;  // UTF-8.
};

struct Chars {
  CharSet set;  // One of them.
};

struct Language {
  DfaPtr dfa;
};

// A token that has no text.
struct SpecialToken {
  Token id;
};

struct Sequence {
  std::vector<Expression> parts;
};

struct Choice {
  std::vector<Expression> options;
};

struct Repeat {
  static constexpr int kEndless = std::numeric_limits<int>::max();

  std::vector<Expression> body;  // Exactly one.
  int least = 0;
  int most = kEndless;
};

// An index into Rules.
struct Call {
  int rule;
};

// A text that another recognizer matches, such as a JSON value. It is never empty, and some text matches.
struct Embedded {
  int id;
};

// Any bytes and special tokens up to the first trigger, and then what follows that trigger.
struct FreeText {
  std::vector<std::variant<std::string, Token>> triggers;
  std::vector<Expression> after;  // One for each trigger.
  // Free text comes again after that, and may end the expression anywhere. Otherwise there is one trigger's
  // text, exactly once.
  bool loops = false;
};

}  // namespace expr

struct Expression
    : std::variant<expr::Literal, expr::Chars, expr::Language, expr::SpecialToken, expr::Sequence,
                   expr::Choice, expr::Repeat, expr::Call, expr::Embedded, expr::FreeText> {
  using variant::variant;
};

using Rules = std::vector<Expression>;

}  // namespace quire::grammar
