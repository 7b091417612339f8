#pragma once

#include <list>
#include <optional>
#include <queue>
#include <string>
#include <string_view>
#include <vector>

#include "chat/parsers/tool_call_parser.h"

namespace quire::chat {

// The texts that give an output its structure. Each starts with a byte that is nowhere else in any of them.
std::vector<std::string_view> markers_of(const OutputSyntax& syntax);

// Takes a growing output apart, in time linear in the text. It goes byte by byte, so the Parts do not depend
// on where the text was cut, and they end between characters if the pushes do.
class OutputParser {
 public:
  // `syntax` must outlive this. `special` are the markers that are special tokens. Spelled out in other
  // tokens, one of those opens or closes nothing, as the grammar and the thinking budget do not see it.
  explicit OutputParser(const OutputSyntax& syntax, std::vector<std::string_view> special = {});

  // Says that a special token's text ends after so many bytes of the output, before that text is pushed.
  void expect_token(std::size_t end) { token_ends_.push(end); }

  void push(std::string_view text, std::vector<Part>& parts);

  // Gives out what was held back.
  void finish(std::vector<Part>& parts);

  bool in_reasoning() const { return stage_ == Stage::kReasoning; }
  bool in_arguments() const { return calls_ && calls_->in_arguments(); }

  // Whether the only call allowed is complete.
  bool done() const { return calls_ && calls_->done(); }

 private:
  enum class Stage { kStart, kReasoning, kAnswer };

  // A piece is a byte or a whole marker.
  void take(std::string_view piece, std::vector<Part>& parts);
  void take_reasoning(std::string_view piece, std::vector<Part>& parts);
  void take_bytes(std::string_view bytes, std::vector<Part>& parts);
  void start_answer(std::vector<Part>& parts);

  std::vector<std::string_view> markers_;
  std::vector<std::string_view> special_;
  std::queue<std::size_t, std::list<std::size_t>> token_ends_;
  std::size_t pushed_bytes_ = 0;
  std::optional<ToolCallParser> calls_;
  Stage stage_;
  std::string marker_start_;
  std::string blanks_;        // They are dropped if a think tag follows.
  int newlines_to_drop_ = 0;  // Those that set a think tag apart from what follows.
};

}  // namespace quire::chat
