#pragma once

#include <optional>

#include "chat/parsers/output_parser.h"
#include "serving/delta.h"
#include "serving/request.h"
#include "text/detokenizer.h"
#include "text/stop_matcher.h"

namespace quire::serving {

// Turns one choice's updates into text: the echo, then its tokens up to a stop. In a conversation, into
// Parts.
class ChoiceDecoder {
 public:
  // The first two must outlive this. `stops` is for the request's stop strings, and has seen no text.
  ChoiceDecoder(const PreparedRequest& prepared, const Tokenizer& tokenizer, StopMatcher stops);

  // A stop string, or the last call allowed, finishes the Delta before the engine knows. Not to be called
  // after a finish.
  Delta push(Update update);

  int generated_tokens() const { return generated_tokens_; }
  int reasoning_tokens() const { return reasoning_tokens_; }  // With the tags.

 private:
  void start(Update& first, Delta& delta);
  void echo(const Update& first, Delta& delta);
  bool is_plain_end(Token token) const;
  bool is_marker(Token token) const;
  bool may_end_stop(Token token) const;
  std::string text_of(Token token);
  void add_text(const std::string& text, bool may_stop, Delta& delta);
  void parse(Delta& delta);

  const PreparedRequest* prepared_;
  const Tokenizer* tokenizer_;
  Detokenizer detokenizer_;
  StopMatcher stop_matcher_;
  std::optional<chat::OutputParser> parser_;
  int generated_tokens_ = 0;
  int reasoning_tokens_ = 0;
  std::size_t bytes_ = 0;  // Of the generated text so far.
  int characters_ = 0;     // Of all text so far, with what the matcher holds back.
};

}  // namespace quire::serving
