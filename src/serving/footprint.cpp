#include "serving/footprint.h"

#include <algorithm>

#include "grammar/compile.h"
#include "serving/errors.h"
#include "text/stop_matcher.h"

namespace quire::serving {
namespace {

constexpr std::size_t kChoiceBytes = 1024;
constexpr std::size_t kBytesOfChoicesToken = sizeof(Token) + 2;  // With its part of a page's digest.
constexpr std::size_t kMapNodeBytes = 64;
constexpr std::size_t kSamplerEntryBytes = 32;
constexpr std::size_t kReplyBytesOfTokenId = 48;  // In a Delta, in the JSON and as text.

// A choice gets a sampler and scores its prompt only once it starts.
std::size_t bytes_of_started_choice(const Request& request, std::size_t prompt_tokens) {
  const std::size_t penalized = request.sampling.repetition_penalty == 1 ? 0 : prompt_tokens;
  const std::size_t scored = request.prompt_logprobs ? prompt_tokens : 0;
  return kSamplerEntryBytes * (request.sampling.logit_bias.size() + penalized) +
         scored * (3 * sizeof(ScoredToken) + top_logprobs_of_prompt(request) * sizeof(Candidate));
}

std::size_t bytes_of_token_lists(const Request& request, int vocab_size) {
  constexpr std::size_t kVectorBytes = 64;
  const SamplingParams& params = request.sampling;
  std::size_t bytes =
      sizeof(Token) * (params.allowed_token_ids.size() + request.trace_decode_token_ids.size());
  for (const std::vector<Token>& word : params.bad_words_token_ids)
    bytes += kVectorBytes + sizeof(Token) * word.size();
  return bytes == 0 ? 0 : bytes + vocab_size / 8;  // With a mask.
}

// The cache has one reference and the request another. With more, it is counted for the one that came first.
std::size_t bytes_of_own_grammar(const OutputConstraints& constraints) {
  return constraints.grammar && constraints.grammar.use_count() <= 2 ? constraints.grammar->memory_bytes : 0;
}

}  // namespace

ReplySize ReplySize::of_prompts(const PreparedRequest& prepared) {
  const Request& request = prepared.request;
  ReplySize size;
  for (const std::string& echo : prepared.echoes) size.text_bytes += echo.size() * request.n;
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) tokens += prompt.size();
  if (!prepared.echoes.empty() && request.logprobs)
    size.logprobs = tokens * request.n * (1 + *request.logprobs);

  const OutputOptions& output = prepared.output;
  const std::size_t reported = output.reports_prompt_once ? tokens : tokens * request.n;
  if (output.prompt_logprobs) size.logprobs += reported * (1 + *output.prompt_logprobs);
  if (output.with_prompt_ids) size.token_ids = reported;
  return size;
}

void ReplySize::add(const Delta& delta) {
  text_bytes += delta.text.size();
  for (const chat::Part& part : delta.parts) text_bytes += part.text.size();
  for (const PlacedToken& placed : delta.tokens) logprobs += 1 + placed.token.top.size();
  token_ids += delta.ids.size() + delta.prompt.ids.size();
  if (!delta.prompt.logprobs) return;
  for (const ScoredToken& token : *delta.prompt.logprobs) logprobs += 1 + token.top.size();
}

std::size_t ReplySize::bytes(const ReplyCosts& costs) const {
  return costs.fixed_bytes + text_bytes * costs.per_text_byte + logprobs * costs.per_logprob +
         token_ids * kReplyBytesOfTokenId;
}

void ReplySize::check() const {
  if (token_ids > kMaxReplyTokenIds) {
    throw InvalidRequest("stream", fmt::format("The reply has grown past the limit of {} token ids: "
                                               "split the request, or over HTTP set 'stream'.",
                                               kMaxReplyTokenIds));
  }
  if (text_bytes <= kMaxReplyTextBytes && logprobs <= kMaxReplyLogprobs) return;
  throw InvalidRequest("stream",
                       fmt::format("The reply has grown past the limit of {} MiB of text or {} logprobs: "
                                   "split the request, or over HTTP set 'stream'.",
                                   kMaxReplyTextBytes >> 20, kMaxReplyLogprobs));
}

void check_reply_text(const std::string& field, std::size_t bytes) {
  if (bytes <= kMaxReplyTextBytes) return;
  refuse_request(
      {field, fmt::format("asks for more than the limit of {} MiB of text", kMaxReplyTextBytes >> 20)});
}

std::size_t request_bytes(const PreparedRequest& prepared, const EngineInfo& engine) {
  const Request& request = prepared.request;
  // The Run and the engine each have the request.
  std::size_t bytes = 2 * (kMapNodeBytes * request.sampling.logit_bias.size() +
                           bytes_of_token_lists(request, engine.vocab_size));
  std::size_t longest = 0;
  for (const std::vector<Token>& prompt : request.prompts) {
    bytes += sizeof(Token) * (prompt.capacity() + prompt.size());
    bytes += request.n * (kChoiceBytes + kBytesOfChoicesToken * prompt.size());
    longest = std::max(longest, prompt.size());
  }
  const std::size_t started = std::min<std::size_t>(request.prompts.size() * request.n, engine.max_num_seqs);
  bytes += started * bytes_of_started_choice(request, longest);

  for (const std::string& stop : prepared.output.stops)
    bytes += (1 + StopMatcher::kMemoryPerStopByte) * stop.size();
  for (const std::string& echo : prepared.echoes) bytes += echo.capacity();
  if (prepared.grammar_source) {
    bytes += 2 * prepared.grammar_source->key().size() + bytes_of_own_grammar(prepared.constraints);
  }
  if (prepared.syntax) {
    for (const std::string& tool : prepared.syntax->tools) bytes += 2 * (kMapNodeBytes + tool.size());
  }
  return bytes;
}

std::size_t known_reply_bytes(const PreparedRequest& prepared, const ReplyCosts& costs) {
  return (prepared.output.stream ? ReplySize() : ReplySize::of_prompts(prepared)).bytes(costs);
}

std::size_t promised_reply_bytes(const PreparedRequest& prepared, const ReplyCosts& costs) {
  constexpr std::size_t kAmpleBytesOfToken = 16;
  const Request& request = prepared.request;
  if (prepared.output.stream || !request.logprobs || !prepared.states_length || !request.max_tokens) return 0;
  const std::size_t tokens = request.prompts.size() * request.n * *request.max_tokens;
  ReplySize size = ReplySize::of_prompts(prepared);
  size.text_bytes = std::min(size.text_bytes + tokens * kAmpleBytesOfToken, kMaxReplyTextBytes);
  size.logprobs = std::min(size.logprobs + tokens * (1 + *request.logprobs), kMaxReplyLogprobs);
  if (prepared.output.with_ids) size.token_ids = std::min(size.token_ids + tokens, kMaxReplyTokenIds);
  return size.bytes(costs);
}

std::size_t pooling_input_bytes(const PoolingInput& input) {
  return kChoiceBytes + sizeof(Token) * input.tokens.capacity() + kBytesOfChoicesToken * input.tokens.size() +
         sizeof(int) * input.token_types.capacity();
}

std::size_t pooling_reply_bytes(const PreparedPooling& prepared, const EngineInfo& engine,
                                const ReplyCosts& costs) {
  constexpr std::size_t kItemBytes = 1024;  // An update, and its object in the reply.
  const PoolingRequest& request = prepared.request;
  const int written = prepared.embedded_queries > 0 ? 1 : request.dimensions.value_or(engine.output_size);
  return costs.fixed_bytes + request.inputs.size() * (kItemBytes + sizeof(float) * engine.output_size +
                                                      costs.per_float * written);
}

}  // namespace quire::serving
