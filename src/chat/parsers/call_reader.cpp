#include "chat/parsers/call_reader.h"

#include <utility>

#include "chat/conversation.h"

namespace quire::chat {

bool JsonArguments::take(Piece piece, std::string& json) {
  if (in_string_) {
    in_string_ = escaped_ || piece != "\"";
    escaped_ = !escaped_ && piece == "\\";
  } else if (piece.is_marker()) {
    return false;
  } else {
    in_string_ = piece == "\"";
    depth_ += static_cast<int>(piece.is_one_of("{[")) - static_cast<int>(piece.is_one_of("}]"));
  }
  json += piece.text;
  return true;
}

void CallReader::finish() {
  end_arguments();
  out_.release();
}

bool CallReader::hold(Piece piece) {
  out_.hold(piece);
  return true;
}

bool CallReader::take_name(Piece piece) {
  if (piece.is_marker() || !may_be_in_tool_name(piece.text.front())) return false;
  name_ += piece.text;
  return hold(piece);
}

bool CallReader::expect_arguments(std::unique_ptr<ArgumentReader> arguments) {
  if (names_tool()) arguments_ = std::move(arguments);
  return names_tool();
}

bool CallReader::take_closer() {
  out_.release();
  out_.drop_blanks();
  return true;
}

bool CallReader::take_argument(Piece piece) {
  std::string json;
  const bool is_taken = arguments_->take(piece, json);
  if (!json.empty() && !out_.in_arguments()) out_.begin_call(std::exchange(name_, {}));
  if (!out_.in_arguments()) return is_taken && hold(piece);
  out_.add_arguments(std::move(json));
  if (!is_taken || arguments_->is_complete()) end_arguments();
  return is_taken || take_after_broken_arguments(piece);
}

void CallReader::end_arguments() {
  const std::unique_ptr<ArgumentReader> arguments = std::move(arguments_);
  if (!out_.in_arguments()) return;
  std::string json;
  if (!arguments->is_complete()) arguments->finish(json);
  out_.add_arguments(std::move(json));
  out_.end_call();
}

}  // namespace quire::chat
