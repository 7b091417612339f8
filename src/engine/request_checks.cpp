#include "engine/request_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "kernels/sampling.h"
#include "sampling/thinking_budget.h"
#include "sampling/token_filter.h"

namespace quire {
namespace {

void check_range(const std::string& field, int value, int least, int most) {
  if (value >= least && value <= most) return;
  throw InvalidRequest(field, fmt::format("{} must be from {} to {}, but is {}", field, least, most, value));
}

void check_token(Token token, int vocab_size, const std::string& field) {
  if (token >= 0 && token < vocab_size) return;
  throw InvalidRequest(field, fmt::format("{} has the token id {}, but the vocabulary's ids are 0 to {}",
                                          field, token, vocab_size - 1));
}

void require_range(bool holds, const std::string& field, const char* range, float value) {
  if (!holds) throw InvalidRequest(field, fmt::format("{} must be {}, but is {}", field, range, value));
}

void check_prompt(const std::vector<Token>& prompt, const Request& request, const EngineInfo& engine,
                  const FieldNames& names) {
  if (prompt.empty()) throw InvalidRequest(names.prompt, names.prompt + " must have at least one token");
  const std::int64_t room = engine.max_model_len - std::ssize(prompt);
  if (room < std::min(request.max_tokens.value_or(1), 1)) {
    refuse_long_prompt(engine.max_model_len, std::to_string(prompt.size()), names.prompt);
  }
  if (const int output = request.max_tokens.value_or(request.min_tokens); output > room) {
    const std::string& field = request.max_tokens ? names.max_tokens : names.min_tokens;
    refuse_length(
        field, engine.max_model_len,
        fmt::format("The prompt has {} tokens and {} asks for {} more.", prompt.size(), field, output));
  }
  if (!request.max_tokens && std::ssize(request.trace_decode_token_ids) > room) {
    refuse_length("trace_decode_token_ids", engine.max_model_len,
                  fmt::format("The prompt has {} tokens and trace_decode_token_ids has {} more.",
                              prompt.size(), request.trace_decode_token_ids.size()));
  }
  for (const Token token : prompt) check_token(token, engine.vocab_size, names.prompt);
}

void check_top_logprobs(const std::string& field, std::optional<int> count, const EngineInfo& engine) {
  const int possible = std::min(kMaxTopLogprobs, engine.vocab_size);
  const int most = engine.max_logprobs < 0 ? possible : std::min(engine.max_logprobs, possible);
  if (!count || (*count >= 0 && *count <= most)) return;
  throw InvalidRequest(
      field, fmt::format("{} must be from 0 to {}, but is {}{}", field, most, *count,
                         *count > most && most < possible ? "; --max-logprobs sets that limit" : ""));
}

void check_token_lists(const Request& request, const EngineInfo& engine, const FieldNames& names) {
  const SamplingParams& params = request.sampling;
  if (params.allowed_token_ids.empty() && params.bad_words_token_ids.empty()) return;
  for (const Token token : params.allowed_token_ids)
    check_token(token, engine.vocab_size, "allowed_token_ids");
  std::size_t total = 0;
  for (const std::vector<Token>& word : params.bad_words_token_ids) {
    if (word.empty()) throw InvalidRequest(names.bad_words, names.bad_words + " has a word without tokens");
    for (const Token token : word) check_token(token, engine.vocab_size, names.bad_words);
    total += word.size();
  }
  if (total > kMaxBadWordTokens) {
    throw InvalidRequest(names.bad_words, fmt::format("{} has {} tokens, and the limit is {}",
                                                      names.bad_words, total, kMaxBadWordTokens));
  }

  std::vector<MaskWord> first(mask_words(engine.vocab_size), ~MaskWord{0});
  TokenFilter(params.allowed_token_ids, params.bad_words_token_ids, engine.vocab_size).apply({}, {}, first);
  if (request.min_tokens > 0) {
    for (const Token token : request.stop_token_ids) ban(first, token);
    if (!request.ignore_eos)
      std::ranges::for_each(engine.end_tokens, [&](Token token) { ban(first, token); });
  }
  if (std::ranges::count(first, 0U) < std::ssize(first)) return;
  const std::string field = params.allowed_token_ids.empty() ? names.bad_words : "allowed_token_ids";
  throw InvalidRequest(field, fmt::format("no token can be sampled: all that are allowed are {}",
                                          params.bad_words_token_ids.empty()
                                              ? "stop tokens, which " + names.min_tokens + " bans"
                                              : "banned by " + names.bad_words + " or " + names.min_tokens));
}

void check_input(const PoolingInput& input, const EngineInfo& engine, const std::string& field) {
  const auto count = std::ssize(input.tokens);
  if (count == 0) throw InvalidRequest(field, field + " must have at least one token");
  if (count > engine.max_model_len) {
    refuse_length(field, engine.max_model_len, fmt::format("{} has {} tokens.", field, count));
  }
  for (const Token token : input.tokens) check_token(token, engine.vocab_size, field);
  if (engine.token_types == 0) return;
  const auto is_known = [&](int type) { return type >= 0 && type < engine.token_types; };
  if (!input.token_types.empty() &&
      (std::ssize(input.token_types) != count || !std::ranges::all_of(input.token_types, is_known))) {
    throw InvalidRequest(field, fmt::format("{} must have no token types, or one from 0 to {} for each token",
                                            field, engine.token_types - 1));
  }
  if (input.unpooled_tokens < 0 || input.unpooled_tokens >= count) {
    throw InvalidRequest(field, field + " must have a token to pool after its prompt");
  }
}

}  // namespace

std::optional<int> output_limit(const Request& request) {
  const int traced = static_cast<int>(request.trace_decode_token_ids.size());
  return traced == 0 ? request.max_tokens : std::min(traced, request.max_tokens.value_or(traced));
}

// Clients shorten a conversation when they see this code or the message's first sentence.
void refuse_length(const std::string& field, int context, const std::string& detail) {
  throw InvalidRequest(field,
                       fmt::format("This model's maximum context length is {} tokens. {}", context, detail),
                       "context_length_exceeded");
}

void check_pooling_request(const PoolingRequest& request, const EngineInfo& engine,
                           const std::string& field) {
  if (engine.task == Task::kGenerate) {
    throw InvalidRequest("model", "the model generates text, and gives no embeddings or scores");
  }
  if (request.inputs.empty() || request.inputs.size() > kMaxChoices) {
    throw InvalidRequest(field, fmt::format("{} must have from 1 to {} items, but has {}", field, kMaxChoices,
                                            request.inputs.size()));
  }
  if (request.dimensions) {
    if (engine.task != Task::kEmbed) throw InvalidRequest("dimensions", "only an embedding has dimensions");
    check_range("dimensions", *request.dimensions, 1, engine.output_size);
  }
  for (std::size_t index = 0; index < request.inputs.size(); ++index) {
    check_input(request.inputs[index], engine, fmt::format("{}[{}]", field, index));
  }
}

void refuse_long_prompt(int context, const std::string& count, const std::string& field) {
  refuse_length(field, context,
                fmt::format("The prompt has {} tokens, which leaves no room for output.", count));
}

// Each condition is false for NaN.
void check_sampling(const SamplingParams& params, int vocab_size, const FieldNames& names) {
  require_range(params.temperature >= 0 && std::isfinite(params.temperature), "temperature", "0 or more",
                params.temperature);
  require_range(params.top_p >= 0 && params.top_p <= 1, "top_p", "from 0 to 1", params.top_p);
  require_range(params.min_p >= 0 && params.min_p <= 1, "min_p", "from 0 to 1", params.min_p);
  require_range(params.top_k >= -1, "top_k", "-1 or more", static_cast<float>(params.top_k));
  require_range(params.repetition_penalty >= 0.001f && params.repetition_penalty <= 1000,
                names.repetition_penalty, "from 0.001 to 1000", params.repetition_penalty);
  require_range(std::abs(params.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2",
                params.frequency_penalty);
  require_range(std::abs(params.presence_penalty) <= 2, "presence_penalty", "from -2 to 2",
                params.presence_penalty);
  for (const auto& [token, bias] : params.logit_bias) {
    require_range(std::abs(bias) <= 100, "logit_bias", "from -100 to 100", bias);
    check_token(token, vocab_size, "logit_bias");
  }
}

void check_request(const Request& request, const OutputConstraints& constraints, const EngineInfo& engine,
                   const FieldNames& names) {
  if (engine.task != Task::kGenerate) {
    throw InvalidRequest("model", "the model gives embeddings or scores, and generates no text");
  }
  check_range("n", request.n, 1, kMaxSamples);
  if (request.prompts.empty() || request.prompts.size() * request.n > kMaxChoices) {
    throw InvalidRequest(names.prompt,
                         fmt::format("the number of prompts times n must be from 1 to {}, but is {}",
                                     kMaxChoices, request.prompts.size() * request.n));
  }
  if (request.max_tokens.value_or(0) < 0) {
    throw InvalidRequest(names.max_tokens, fmt::format("{} must be 0 or more, but is {}", names.max_tokens,
                                                       *request.max_tokens));
  }
  check_range(names.min_tokens, request.min_tokens, 0, request.max_tokens.value_or(engine.max_model_len));
  check_top_logprobs(names.logprobs, request.logprobs, engine);
  check_top_logprobs(names.prompt_top_logprobs, request.prompt_top_logprobs, engine);
  if (request.prompt_top_logprobs && !request.prompt_logprobs) {
    throw InvalidRequest("prompt_logprobs", "prompt_top_logprobs needs prompt_logprobs to be set");
  }
  if (request.prompt_logprobs && !request.logprobs && !request.prompt_top_logprobs) {
    throw InvalidRequest("logprobs", "prompt_logprobs needs logprobs or prompt_top_logprobs to be set");
  }
  check_sampling(request.sampling, engine.vocab_size, names);
  for (const Token token : request.stop_token_ids) check_token(token, engine.vocab_size, "stop_token_ids");
  for (const Token token : request.trace_decode_token_ids)
    check_token(token, engine.vocab_size, "trace_decode_token_ids");
  check_token_lists(request, engine, names);
  if (constraints.thinking_budget) {
    for (const Token token : constraints.thinking_budget->closing)
      check_token(token, engine.vocab_size, "thinking_budget");
  }
  for (const std::vector<Token>& prompt : request.prompts) check_prompt(prompt, request, engine, names);
}

}  // namespace quire
