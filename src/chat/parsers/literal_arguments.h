#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/parsers/call_reader.h"
#include "grammar/json/object_syntax.h"

namespace quire::chat {

// Arguments that are literals, as in Python's a='b', c=[1, None]) or Gemma's a:<|"|>b<|"|>,c:[1,null]}. It
// starts after the opening bracket. Values may be written as in JSON, in Python or in the syntax, and a word
// that means nothing else is a string.
class LiteralArguments final : public ArgumentReader {
 public:
  // `syntax` is static.
  explicit LiteralArguments(const grammar::ObjectSyntax& syntax) : syntax_(&syntax), closers_(syntax.close) {}

  bool take(Piece piece, std::string& json) override;
  bool is_complete() const override { return closers_.empty(); }
  void finish(std::string& json) override;

  // The JSON of a text that is one whole value.
  static std::optional<std::string> json_of(std::string_view text);

 private:
  enum class State { kBeforeName, kName, kBeforeColon, kBeforeValue, kWord, kString, kAfterValue };

  bool take_before_name(Piece piece, std::string& json);
  bool take_name(Piece piece, std::string& json);
  bool take_before_value(Piece piece, std::string& json);
  bool take_word(Piece piece, std::string& json);
  bool take_after_value(Piece piece, std::string& json);
  bool take_in_string(Piece piece, std::string& json);
  bool take_quote(Piece piece, std::string& json);
  bool take_escape(Piece piece, std::string& json);

  bool open_string(Piece piece, State after, std::string& json);
  void close_string(std::string& json);
  bool close_container(Piece piece, std::string& json);
  bool is_colon(Piece piece) const { return piece == (closers_.size() == 1 ? syntax_->after_name : ":"); }
  bool in_object() const { return closers_.size() == 1 || closers_.back() == '}'; }

  const grammar::ObjectSyntax* syntax_;
  std::string closers_;  // Of the open containers.
  State state_ = State::kBeforeName;
  std::string lead_ = "{";  // JSON that is due if a name or a value follows.
  std::string token_;       // The name, word or escape under way.

  std::string quote_;  // That began the string under way.
  State after_string_ = State::kAfterValue;
  bool is_empty_ = false;   // So far.
  bool is_triple_ = false;  // It began with three quotes.
  int quotes_ = 0;          // At its end so far.
};

// As they are written inside a JSON string.
void append_escaped(std::string_view text, std::string& json);

std::string_view without_outer_blanks(std::string_view text);

}  // namespace quire::chat
