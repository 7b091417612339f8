// What comes out of a request, for a front end to write in its own format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/parsers/output.h"
#include "quire/engine.h"

namespace quire::serving {

// Of a reply that is not streamed.
inline constexpr std::size_t kMaxReplyTextBytes = 128 << 20;
inline constexpr std::size_t kMaxReplyLogprobs = 1 << 22;  // Each token's own, and its top logprobs.
inline constexpr std::size_t kMaxReplyTokenIds = 1 << 26;

struct PlacedToken {
  ScoredToken token;
  int text_offset = 0;  // In characters from the start of the choice's text.
  bool scored = true;   // A prompt's first token has no logprob.
};

// What a reply tells of a choice's prompt. Each is empty unless OutputOptions asks for it.
struct PromptReport {
  std::vector<Token> ids;
  std::optional<std::vector<ScoredToken>> logprobs;  // From the second token on.
};

// A stretch of one choice. `tokens` is filled if logprobs were asked for, and may be ahead of `text`.
struct Delta {
  int choice = 0;
  bool first = false;
  std::string text;
  std::vector<PlacedToken> tokens;
  std::optional<FinishReason> finish;
  std::optional<std::string> stop;  // The stop string that finished it.
  std::vector<chat::Part> parts;    // In a conversation, these stand for `text`.
  std::optional<Token> stop_token;  // The token that finished it, unless that is the tokenizer's EOS.
  std::vector<Token> ids;           // On request. Every token that usage counts, whatever it shows.
  // Only in a choice's first Delta:
  std::optional<std::int64_t> seed;  // As in Update. Greedy decoding uses none.
  PromptReport prompt;
};

// For each input, in order: its embedding, a score for each label, or its one score against its query.
using PoolingResults = std::vector<std::vector<float>>;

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
  int pooled_inputs = 0;
};

// The memory that a front end takes at its peak to write a reply, as JSON and as text together.
struct ReplyCosts {
  std::size_t fixed_bytes = 0;
  std::size_t per_text_byte = 4;
  std::size_t per_logprob = 512;
  bool stream_keeps_all = false;  // Otherwise a stream holds only the chunks that it is sending.
  std::size_t per_float = 0;      // Of PoolingResults.
};

}  // namespace quire::serving
