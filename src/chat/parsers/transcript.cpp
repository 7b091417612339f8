#include "chat/parsers/transcript.h"

#include <utility>

namespace quire::chat {

void Transcript::say(Piece piece) {
  if (piece.is_hidden || is_done_) return;
  blanks_ += piece.text;
  if (in_reasoning_ ? piece == "\n" : piece.is_blank() && !syntax_->tools.empty()) return;
  after_call_ = false;
  flush_blanks();
}

void Transcript::say_bytes(std::string_view bytes) {
  for (const char& byte : bytes) say({{&byte, 1}});
}

void Transcript::flush_blanks() {
  const Part::Kind kind = in_reasoning_ ? Part::Kind::kReasoning : Part::Kind::kText;
  if (!after_call_) append(parts_, {.kind = kind, .text = std::exchange(blanks_, {})});
}

void Transcript::hold(Piece piece) {
  if (!piece.is_hidden) held_ += piece.text;
}

void Transcript::release() { say_bytes(std::exchange(held_, {})); }

void Transcript::begin_call(std::string name) {
  parts_.push_back({.kind = Part::Kind::kToolCall, .name = std::move(name)});
  blanks_.clear();
  held_.clear();
  in_reasoning_ = false;
  in_arguments_ = after_call_ = true;
}

void Transcript::add_arguments(std::string json) {
  append(parts_, {.kind = Part::Kind::kToolCall, .text = std::move(json)});
}

void Transcript::end_call() {
  in_arguments_ = false;
  is_done_ |= syntax_->single_call;
}

void Transcript::move_parts_to(std::vector<Part>& parts) {
  for (Part& part : parts_) append(parts, std::move(part));
  parts_.clear();
}

}  // namespace quire::chat
