#include "chat/parsers/tagged_arguments.h"

#include <utility>

#include "chat/parsers/literal_arguments.h"
#include "grammar/json/bare_values.h"

namespace quire::chat {

bool TaggedArguments::take(Piece piece, std::string& json) {
  using enum State;
  if ((state_ == kStart || state_ == kAfterCloser) && begins_or_ends(piece)) {
    const bool goes_on = piece == tags_.name_opener;
    if (state_ == kStart) json += '{';
    if (state_ == kAfterCloser) end_value(json);
    if (state_ == kAfterCloser && goes_on) json += ", ";
    json += goes_on ? '"' : '}';
    name_.clear();
    state_ = goes_on ? kName : kComplete;
  } else if (state_ == kName && piece == tags_.name_closer) {
    json += "\": ";
    value_kinds_ = kinds_.of(name_);
    state_ = tags_.value_opener.empty() ? kValueStart : kBeforeValue;
  } else if (state_ == kName) {
    if (piece.is_marker()) return false;
    name_ += piece.text;
    append_escaped(piece.text, json);
  } else if (state_ == kBeforeValue && piece == tags_.value_opener) {
    state_ = kValueStart;
  } else if (state_ == kStart || state_ == kBeforeValue) {
    return piece.is_blank();
  } else {
    take_in_value(piece, json);
  }
  return true;
}

// Only the output's end breaks a value off. After a closer, it is whole.
void TaggedArguments::finish(std::string& json) {
  if (state_ == State::kAfterCloser) {
    end_value(json);
    json += '}';
  } else if (state_ == State::kValue) {
    add_to_value(tail_, json);
    append_escaped(value_, json);
  }
}

void TaggedArguments::take_in_value(Piece piece, std::string& json) {
  const State before = std::exchange(state_, State::kValue);
  const bool is_padding = tags_.pads_values && piece == "\n";
  if (before == State::kValueStart && is_padding) return;
  if (before == State::kAfterCloser && piece.is_blank()) {
    state_ = before;
  } else if (piece == tags_.value_closer) {
    if (before == State::kAfterCloser) {
      const bool is_padded = tags_.pads_values && tail_.ends_with('\n');
      add_to_value(std::string_view(tail_).substr(0, tail_.size() - (is_padded ? 1 : 0)), json);
      tail_ = is_padded ? "\n" : "";
    }
    state_ = State::kAfterCloser;
  } else {
    add_to_value(std::exchange(tail_, {}), json);
    if (!is_padding) return add_to_value(piece.text, json);
  }
  tail_ += piece.text;
}

void TaggedArguments::add_to_value(std::string_view text, std::string& json) {
  if (is_string_) return append_escaped(text, json);
  value_ += text;
  is_string_ = grammar::starts_bare_string(value_, value_kinds_);
  if (!is_string_) return;
  json += '"';
  append_escaped(std::exchange(value_, {}), json);
}

// A value that is none of its kinds is still given, as a string.
void TaggedArguments::end_value(std::string& json) {
  tail_.clear();
  const std::string text = std::exchange(value_, {});
  if (!std::exchange(is_string_, false)) {
    std::optional<std::string> typed;
    if (!grammar::is_bare_string(text, value_kinds_, syntax_.words))
      typed = grammar::is_json_text(text) ? std::string(without_outer_blanks(text))
                                          : LiteralArguments::json_of(text);
    if (typed && !typed->starts_with('"')) {
      json += *typed;
      return;
    }
    json += '"';
    append_escaped(text, json);
  }
  json += '"';
}

const grammar::MemberKinds& argument_kinds(const OutputSyntax& syntax, std::string_view tool) {
  static const grammar::MemberKinds any;
  const auto found = syntax.argument_kinds.find(tool);
  return found == syntax.argument_kinds.end() ? any : found->second;
}

}  // namespace quire::chat
