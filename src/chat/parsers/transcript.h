#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "chat/parsers/output.h"

namespace quire::chat {

inline constexpr std::string_view kBlanks = " \n\t\r";

// A byte of an output, or a whole marker.
struct Piece {
  bool operator==(std::string_view other) const { return text == other; }
  bool is_marker() const { return text.size() > 1; }
  bool is_one_of(std::string_view bytes) const {
    return !is_marker() && bytes.find(text.front()) != std::string_view::npos;
  }
  bool is_blank() const { return is_one_of(kBlanks); }

  std::string_view text;
  bool is_hidden = false;  // A special token that the user is not to see as text.
};

// Makes Parts of what the readers of an output find. What may start a call is held back, and is released as
// text if it does not.
class Transcript {
 public:
  // `syntax` must outlive this.
  explicit Transcript(const OutputSyntax& syntax) : syntax_(&syntax) {}

  // Text or reasoning. Blanks wait for what follows, as those that set a call or a tag apart are dropped.
  void say(Piece piece);
  void say_bytes(std::string_view bytes);
  void flush_blanks();  // But not those after a call.
  void drop_blanks() { blanks_.clear(); }
  void set_reasoning(bool is_reasoning) { in_reasoning_ = is_reasoning; }

  void hold(Piece piece);
  void release();
  void drop_held() { held_.clear(); }
  std::string_view held() const { return held_; }

  // The held text was its start. It ends the reasoning.
  void begin_call(std::string name);
  void add_arguments(std::string json);
  void end_call();

  // The model has said that it awaits the results.
  void end_output() { is_done_ = true; }

  bool in_reasoning() const { return in_reasoning_; }
  bool in_arguments() const { return in_arguments_; }
  bool is_done() const { return is_done_; }

  void move_parts_to(std::vector<Part>& parts);

 private:
  const OutputSyntax* syntax_;
  std::vector<Part> parts_;
  std::string blanks_;
  std::string held_;  // It comes after the blanks.
  bool in_reasoning_ = false;
  bool in_arguments_ = false;
  bool after_call_ = false;  // No text has come since the last one.
  bool is_done_ = false;
};

}  // namespace quire::chat
