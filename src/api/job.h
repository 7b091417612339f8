// What every API's requests become, and what its replies are rendered from. No JSON here.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/call_syntax.h"
#include "api/origin.h"
#include "engine/output_constraints.h"
#include "quire/engine.h"

namespace quire::api {

// The texts that an answer may be.
struct Shape {
  std::string format;  // As GrammarCompiler takes it.
  std::string field;   // To blame if it does not compile.
};

// Whether an answer may start with <think>, or the prompt has done that.
enum class Thinking { kNone, kPossible, kOpened };

// How an answer in a conversation falls into Parts.
struct AnswerSyntax {
  Thinking thinking = Thinking::kNone;
  const CallSyntax* calls = nullptr;  // Null if nothing is a call.
  std::set<std::string, std::less<>> tools;
  bool single_call = false;            // The first call ends the answer.
  bool forced_call = false;            // No stop string does.
  std::vector<Token> special_markers;  // Special tokens that are not to be skipped.
  std::set<std::string, std::less<>> strict_tools;
};

struct Job {
  Request request;
  OutputConstraints constraints;
  struct {
    std::string id;
    std::chrono::steady_clock::time_point arrival;
  } origin;  // As in Origin.
  std::vector<std::string> stops;
  bool include_stop = false;  // Show the stop string or token that ended a choice.
  bool skip_special_tokens = true;
  std::vector<std::string> echoes;  // Empty, or for each prompt the text that its choices start with.
  bool stream = false;
  bool states_length = false;       // Its max_tokens is not the checkpoint's default.
  bool context_may_end_it = false;  // A max_tokens that the context has no room for is no error.
  std::map<std::string, std::string> field_names;  // The caller's names for Request's, where they differ.
  std::optional<Shape> shape;
  std::optional<AnswerSyntax> syntax;  // Only in a conversation.
};

struct PlacedToken {
  ScoredToken token;
  int text_offset = 0;  // In characters from the start of the choice's text.
  bool scored = true;   // A prompt's first token has no logprob.
};

// A stretch of an answer in a conversation.
struct Part {
  enum class Kind { kText, kReasoning, kCall };

  bool continues(const Part& before) const { return kind == before.kind && name.empty(); }

  Kind kind = Kind::kText;
  std::string text;  // Of a call: its arguments, as JSON. Empty only in a Part with a name.
  std::string name;  // The tool's, in a call's first Part.
};

// Joins `part` to the last of `parts` if it goes on from that, so that each is a whole call or run of text.
inline void append(std::vector<Part>& parts, Part part) {
  if (part.text.empty() && part.name.empty()) return;
  if (parts.empty() || !part.continues(parts.back())) {
    parts.push_back(std::move(part));
  } else {
    parts.back().text += part.text;
  }
}

// A stretch of one choice. `tokens` is filled if logprobs were asked for, and may be ahead of `text`.
struct Delta {
  int choice = 0;
  bool first = false;
  std::string text;
  std::vector<PlacedToken> tokens;
  std::optional<FinishReason> finish;
  std::optional<std::string> stop;  // The stop string that finished it.
  std::vector<Part> parts;          // In a conversation, these stand for `text`.
};

struct Usage {
  std::int64_t prompt_tokens = 0;  // Each prompt counts once, whatever n is.
  std::int64_t cached_tokens = 0;
  std::int64_t completion_tokens = 0;
  std::int64_t reasoning_tokens = 0;  // Among the completion's.
};

// What a request has cost so far. The times count from its arrival, and are unset until they have come.
struct Account {
  Usage usage;
  std::optional<double> started_seconds;
  std::optional<double> first_token_seconds;
};

}  // namespace quire::api
