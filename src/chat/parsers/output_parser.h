#pragma once

#include <list>
#include <memory>
#include <queue>
#include <string>
#include <string_view>
#include <vector>

#include "chat/parsers/call_reader.h"

namespace quire::chat {

// The texts that give an output its structure. None starts another, or with a byte that is inside any.
std::vector<std::string_view> markers_of(const OutputSyntax& syntax);

// Takes a growing output apart, in time linear in the text. It goes byte by byte, so the Parts do not depend
// on where the text was cut, and they end between characters if the pushes do.
//
// It finds the markers and the think tags, and hands what follows a call's opener to the format's reader.
class OutputParser {
 public:
  // `syntax` must outlive this. Spelled out in other tokens, a special marker is plain text, as the grammar
  // and the thinking budget do not see it.
  explicit OutputParser(const OutputSyntax& syntax, bool skip_special_tokens = true);

  // Says that a special token's text ends after so many bytes of the output, before that text is pushed.
  void expect_token(std::size_t end) { token_ends_.push(end); }

  void push(std::string_view text, std::vector<Part>& parts);

  // Gives out what was held back.
  void finish(std::vector<Part>& parts);

  bool in_reasoning() const { return out_->in_reasoning() && (!reader_ || has_channels_); }

  // Whether a stop string must not end the output here.
  bool is_unbreakable() const { return reader_ && reader_->is_unbreakable(); }

  // Whether the last call is complete. All further text is dropped.
  bool done() const { return out_->is_done(); }

 private:
  void take(Piece piece);
  void take_bytes(std::string_view bytes);
  bool skips(Piece piece);
  void take_at_start(Piece piece);
  bool goes_on_with_calls(Piece piece);
  void take_between_calls(Piece piece);
  void start_answer();

  const OutputSyntax* syntax_;
  bool skip_special_tokens_;
  bool has_channels_;
  std::vector<std::string_view> markers_;
  std::queue<std::size_t, std::list<std::size_t>> token_ends_;
  std::size_t pushed_bytes_ = 0;
  std::string marker_start_;

  std::unique_ptr<Transcript> out_;     // The reader refers to it, and this may move.
  std::unique_ptr<CallReader> reader_;  // Null between calls.
  bool may_open_ = false;               // Nothing but blanks has come.
  std::string first_blanks_;            // They are dropped if the think tag follows.
  bool may_close_ = false;              // Also after a call has ended the reasoning.
  std::string_view to_skip_;            // A tag's label or gap, if that comes next.
  std::size_t skipped_ = 0;
};

}  // namespace quire::chat
