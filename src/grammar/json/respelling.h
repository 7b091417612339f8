// Reads an ObjectSyntax as the JSON that it stands for, so that the JSON recognizer can follow it.
//
// Each piece of the syntax is a move: a text, and the JSON for it. The recognizer takes that JSON at the
// text's first symbol, so a move that the schema forbids is never begun. A symbol may have several readings,
// as "<" in a bare string may go on with the string or begin its end. keep_writable() sees to it that one
// survives at most.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "grammar/json/object_syntax.h"
#include "grammar/json/state.h"

namespace quire::grammar {

// A byte, or a special token.
using Symbol = int;
constexpr Symbol symbol_of(Token special) { return 256 + special; }
constexpr bool is_byte(Symbol symbol) { return symbol < 256; }

// Appends a byte of a text as it is written inside a JSON string.
void append_escaped(char byte, std::string& json);

class Respelling {
 public:
  explicit Respelling(const ObjectWriting& writing);

  // Calls read(json, rest) for each reading of a symbol that comes between moves. `rest` must follow it.
  template <typename Read>
  void for_each_reading(const JsonState& state, Symbol symbol, const Read& read) const {
    for (const Move& move : moves_) {
      if (move.text.front() == symbol && is_at(move.site, state))
        read(move.json, std::span(move.text).subspan(1));
    }
    if (!is_byte(symbol)) return;
    const std::string json = json_of_byte(state, static_cast<char>(symbol));
    if (!json.empty()) read(json, std::span<const Symbol>());
  }

  std::span<const Token> special_tokens() const { return special_; }

 private:
  enum class Site { kBeforeObject, kBeforeValue, kBeforeWord, kInName, kInString, kAfterMember };

  struct Move {
    Site site;
    std::vector<Symbol> text;
    std::string_view json;
  };

  void add_move(Site site, std::string_view text, std::string_view json, const SpecialTexts& special);
  bool is_at(Site site, const JsonState& state) const;
  bool is_own_level(const JsonState& state) const { return syntax_->nests || state.frame->depth == 1; }
  bool is_unescaped(const JsonState& state) const;

  // For a byte that is no part of a move. Empty if it cannot be there.
  std::string json_of_byte(const JsonState& state, char byte) const;
  bool stands_for_itself(const JsonState& state, char byte) const;

  const ObjectSyntax* syntax_;
  std::vector<Move> moves_;
  std::vector<Token> special_;
};

}  // namespace quire::grammar
