#include "chat/parsers/literal_arguments.h"

#include <charconv>
#include <utility>

#include "grammar/json/bare_values.h"
#include "grammar/json/respelling.h"
#include "text/utf8.h"

namespace quire::chat {
namespace {

std::string json_of_word(std::string_view word) {
  if (word == "true" || word == "True") return "true";
  if (word == "false" || word == "False") return "false";
  if (word == "null" || word == "None") return "null";
  if (grammar::is_json_number(word)) return std::string(word);
  std::string json = "\"";
  append_escaped(word, json);
  return json + '"';
}

// Python keeps the backslash of an escape that it does not know.
void append_whole_escape(std::string_view escape, std::string& json) {
  const char letter = escape[1];
  std::uint32_t code = 0;
  std::from_chars(escape.data() + 2, escape.data() + escape.size(), code, 16);
  const bool is_character =
      code <= grammar::kLastChar && (code < grammar::kFirstSurrogate || code > grammar::kLastSurrogate);
  if (std::string_view("\"\\/bfnrtu").find(letter) != std::string_view::npos) {
    json += escape;
  } else if (escape.size() > 2 && is_character) {
    std::string character;
    append_utf8(character, code);
    append_escaped(character, json);
  } else if (letter != '\n') {
    append_escaped(letter == '\'' ? "'" : escape, json);
  }
}

}  // namespace

void append_escaped(std::string_view text, std::string& json) {
  for (const char byte : text) grammar::append_escaped(byte, json);
}

std::string_view without_outer_blanks(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(kBlanks) + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(kBlanks));
}

// As the only item of a list.
std::optional<std::string> LiteralArguments::json_of(std::string_view text) {
  static constexpr grammar::ObjectSyntax kPlain{.after_name = ":", .close = "}", .not_in_names = ",{}"};
  LiteralArguments reader(kPlain);
  reader.closers_ = "}]";
  reader.lead_.clear();
  reader.state_ = State::kBeforeValue;
  std::string json;
  for (const char& byte : text) {
    if (!reader.take({{&byte, 1}}, json) || reader.closers_.size() < 2) return std::nullopt;
    if (reader.closers_.size() == 2 && !reader.lead_.empty()) return std::nullopt;
  }
  if (!reader.take({"]"}, json) || reader.closers_.size() != 1 || json == "]") return std::nullopt;
  json.pop_back();
  return json;
}

bool LiteralArguments::take(Piece piece, std::string& json) {
  using enum State;
  if (state_ == kString) return take_in_string(piece, json);
  if (state_ == kName) return take_name(piece, json);
  if (state_ == kWord) return take_word(piece, json);
  if (piece.is_blank()) return true;
  if (state_ == kBeforeName) return take_before_name(piece, json);
  if (state_ == kBeforeValue) return take_before_value(piece, json);
  if (state_ == kAfterValue) return take_after_value(piece, json);
  if (!is_colon(piece)) return false;
  json += ": ";
  state_ = kBeforeValue;
  return true;
}

void LiteralArguments::finish(std::string& json) {
  if (state_ == State::kName) json += lead_ + '"';
  append_escaped(token_, json);
  if (state_ == State::kString) append_escaped(std::string(quotes_, quote_.front()), json);
}

// A string where Python wants a name is an argument without one.
bool LiteralArguments::take_before_name(Piece piece, std::string& json) {
  if (close_container(piece, json)) return true;
  const bool may_be_quoted = closers_.size() > 1 || syntax_->nests;
  if (may_be_quoted && open_string(piece, State::kBeforeColon, json)) return true;
  state_ = State::kName;
  return take_name(piece, json);
}

bool LiteralArguments::take_name(Piece piece, std::string& json) {
  if (is_colon(piece) && !token_.empty()) {
    json += std::exchange(lead_, {}) + '"';
    append_escaped(without_outer_blanks(token_), json);
    json += "\": ";
    token_.clear();
    state_ = State::kBeforeValue;
    return true;
  }
  if (piece.is_marker() || is_colon(piece) || piece.is_one_of(syntax_->not_in_names)) return false;
  token_ += piece.text;
  return true;
}

bool LiteralArguments::take_before_value(Piece piece, std::string& json) {
  if ((!in_object() && close_container(piece, json)) || open_string(piece, State::kAfterValue, json))
    return true;
  if (piece.is_marker() || piece.is_one_of(",)]}")) return false;
  json += std::exchange(lead_, {});
  if (piece.is_one_of("{[(")) {
    json += piece == "{" ? '{' : '[';
    closers_ += "}])"[std::string_view("{[(").find(piece.text)];
    state_ = piece == "{" ? State::kBeforeName : State::kBeforeValue;
  } else {
    token_ = piece.text;
    state_ = State::kWord;
  }
  return true;
}

bool LiteralArguments::take_word(Piece piece, std::string& json) {
  if (piece.is_marker() || piece.is_one_of("{[(\"")) return false;
  if (!piece.is_one_of(",)]}")) {
    token_ += piece.text;
    return true;
  }
  json += json_of_word(without_outer_blanks(token_));
  token_.clear();
  state_ = State::kAfterValue;
  return take_after_value(piece, json);
}

bool LiteralArguments::take_after_value(Piece piece, std::string& json) {
  if (piece != ",") return close_container(piece, json);
  lead_ = ", ";
  state_ = in_object() ? State::kBeforeName : State::kBeforeValue;
  return true;
}

bool LiteralArguments::close_container(Piece piece, std::string& json) {
  if (!piece.is_one_of({&closers_.back(), 1})) return false;
  if (std::exchange(lead_, {}) == "{") json += '{';
  json += in_object() ? '}' : ']';
  closers_.pop_back();
  state_ = State::kAfterValue;
  return true;
}

bool LiteralArguments::open_string(Piece piece, State after, std::string& json) {
  if (!piece.is_one_of("\"'") && piece != syntax_->delimiter) return false;
  json += std::exchange(lead_, {}) + '"';
  quote_ = piece.text;
  after_string_ = after;
  is_empty_ = true;
  is_triple_ = false;
  state_ = State::kString;
  return true;
}

void LiteralArguments::close_string(std::string& json) {
  json += '"';
  quotes_ = 0;
  state_ = after_string_;
}

bool LiteralArguments::take_in_string(Piece piece, std::string& json) {
  const bool has_escapes = quote_.size() == 1;
  if (!token_.empty()) return take_escape(piece, json);
  if (has_escapes && (piece == quote_ || quotes_ > 0)) return take_quote(piece, json);
  is_empty_ = false;
  if (piece == quote_) {
    close_string(json);
  } else if (has_escapes && piece == "\\") {
    token_ = piece.text;
  } else {
    append_escaped(piece.text, json);
  }
  return true;
}

// For a quote, or the piece after one. Two at the start are an empty string only if no third follows.
bool LiteralArguments::take_quote(Piece piece, std::string& json) {
  if (piece != quote_) {
    if (!is_triple_) close_string(json);
    append_escaped(std::string(std::exchange(quotes_, 0), quote_.front()), json);
    return take(piece, json);
  }
  ++quotes_;
  if (is_triple_ ? quotes_ == 3 : !is_empty_) {
    close_string(json);
  } else if (!is_triple_ && quotes_ == 2) {
    is_triple_ = true;
    quotes_ = 0;
  }
  return true;
}

bool LiteralArguments::take_escape(Piece piece, std::string& json) {
  if (piece.is_marker() || (token_.size() > 1 && !piece.is_one_of("0123456789abcdefABCDEF"))) {
    append_escaped(std::exchange(token_, {}), json);
    return take_in_string(piece, json);
  }
  token_ += piece.text;
  const std::size_t letter = std::string_view("xuU").find(token_[1]);
  const std::size_t digits = letter == std::string_view::npos ? 0 : std::size_t{2} << letter;
  if (token_.size() == 2 + digits) append_whole_escape(std::exchange(token_, {}), json);
  return true;
}

}  // namespace quire::chat
