#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/parsers/output.h"

namespace quire::chat {

// Tells an output's tool calls from its text. What may start a call is held back until a tool's name and the
// start of its arguments are known, and is given out as text if they never come. From there on the arguments
// stream. A piece is looked at three times at most.
class ToolCallParser {
 public:
  // `syntax` must have calls, and outlive this.
  explicit ToolCallParser(const OutputSyntax& syntax);

  // A piece is a byte or a whole marker.
  void push(std::string_view piece, std::vector<Part>& parts);
  void finish(std::vector<Part>& parts);

  bool in_arguments() const { return state_ == State::kArguments; }

  // Whether the only call allowed is complete. All further pieces are dropped.
  bool done() const { return syntax_->single_call && called_ && !in_arguments(); }

 private:
  enum class State {
    kText,
    kBeforeCall,
    kBareName,  // Mistral's NAME[CALL_ID]ID[ARGS]{...}
    kBareId,
    kBeforeKey,  // The others' {"name": NAME, "arguments": {...}}
    kKey,
    kBeforeColon,
    kBeforeValue,
    kValue,
    kArguments,
    kAfterValue,
  };

  // Finds the end of a JSON string or object.
  struct Nesting {
    // Refuses a marker outside a string: the model has left the value unfinished.
    bool push(std::string_view piece);
    bool closed() const { return depth == 0 && !in_string; }

    int depth = 0;
    bool in_string = false, escaped = false;
  };

  struct Call {
    bool bare = false;       // Not inside an object.
    bool announced = false;  // Its first Part is out.
    std::string name, key, value;
    std::optional<std::string> arguments;  // Whole, and waiting for the name.
    Nesting nesting;
  };

  // These return false if the piece cannot go on with the call. It is then not in held_.
  bool take(std::string_view piece, std::vector<Part>& parts);
  bool take_before_call(std::string_view piece);
  bool take_bare(std::string_view piece, std::vector<Part>& parts);
  bool take_before_value(std::string_view piece, std::vector<Part>& parts);
  bool take_key(std::string_view piece);
  bool take_value(std::string_view piece, std::vector<Part>& parts);
  bool take_arguments(std::string_view piece, std::vector<Part>& parts);
  bool take_after_value(std::string_view piece, std::vector<Part>& parts);
  bool hold(std::string_view piece, State next);

  void take_text(std::string_view piece, std::vector<Part>& parts);
  void give_up(std::vector<Part>& parts);
  void announce(std::string arguments, std::vector<Part>& parts);
  bool is_tool(std::string_view name) const;
  bool escapes_its_schema() const;

  const OutputSyntax* syntax_;
  State state_;
  std::string held_;  // Read, but neither given out nor known to be a call's wrapping. In kText, blanks.
  Call call_;
  bool called_ = false;    // No text has come since the last call.
  bool unclosed_ = false;  // Nor has that call's closer.
};

}  // namespace quire::chat
