#include "engine/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "kernels/sampling.h"
#include "sampling/sampler.h"
#include "sampling/thinking_budget.h"

namespace quire {
namespace {

void check_range(const char* field, int value, int least, int most) {
  if (value >= least && value <= most) return;
  throw InvalidRequest(field, fmt::format("{} must be from {} to {}, but is {}", field, least, most, value));
}

// Clients shorten a conversation when they see this code or the message's first sentence.
[[noreturn]] void refuse_length(const std::string& field, int context, const std::string& detail) {
  throw InvalidRequest(field,
                       fmt::format("This model's maximum context length is {} tokens. {}", context, detail),
                       "context_length_exceeded");
}

void check_prompt(const std::vector<Token>& prompt, const Request& request, const EngineInfo& engine) {
  if (prompt.empty()) throw InvalidRequest("prompt", "prompt must have at least one token");
  const std::int64_t room = engine.max_model_len - std::ssize(prompt);
  if (room < std::min(request.max_tokens.value_or(1), 1)) {
    refuse_long_prompt(engine.max_model_len, std::to_string(prompt.size()), "prompt");
  }
  if (const int output = request.max_tokens.value_or(request.min_tokens); output > room) {
    const char* field = request.max_tokens ? "max_tokens" : "min_tokens";
    refuse_length(
        field, engine.max_model_len,
        fmt::format("The prompt has {} tokens and {} asks for {} more.", prompt.size(), field, output));
  }
  for (const Token token : prompt) check_token(token, engine.vocab_size, "prompt");
}

int checked_choices(const Request& request, const EngineInfo& engine) {
  check_request(request, engine);
  return static_cast<int>(request.prompts.size()) * request.n;
}

}  // namespace

void refuse_long_prompt(int context, const std::string& count, const std::string& field) {
  refuse_length(field, context,
                fmt::format("The prompt has {} tokens, which leaves no room for output.", count));
}

void check_request(const Request& request, const EngineInfo& engine) {
  check_range("n", request.n, 1, kMaxSamples);
  if (request.prompts.empty() || request.prompts.size() * request.n > kMaxChoices) {
    throw InvalidRequest(
        "prompt", fmt::format("the number of prompts times n must be from 1 to {}, but is {}", kMaxChoices,
                              request.prompts.size() * request.n));
  }
  if (request.max_tokens.value_or(0) < 0) {
    throw InvalidRequest("max_tokens",
                         fmt::format("max_tokens must be 0 or more, but is {}", *request.max_tokens));
  }
  check_range("min_tokens", request.min_tokens, 0, request.max_tokens.value_or(engine.max_model_len));
  check_range("logprobs", request.logprobs.value_or(0), 0, std::min(kMaxTopLogprobs, engine.vocab_size));
  if (request.prompt_logprobs && !request.logprobs) {
    throw InvalidRequest("logprobs", "prompt_logprobs needs logprobs to be set");
  }
  check_sampling(request.sampling, engine.vocab_size);
  for (const Token token : request.stop_token_ids) check_token(token, engine.vocab_size, "stop_token_ids");
  if (request.thinking_budget) {
    for (const Token token : request.thinking_budget->closing)
      check_token(token, engine.vocab_size, "thinking_budget");
  }
  for (const std::vector<Token>& prompt : request.prompts) check_prompt(prompt, request, engine);
}

Job::Job(Request accepted, const EngineInfo& engine, Generation::Channel::Flag cancellations)
    : request(std::move(accepted)),
      has_own_seed(request.sampling.seed.has_value()),
      end_tokens(request.stop_token_ids),
      vocab_size(engine.vocab_size),
      salt(Sha256().add(request.cache_salt).finish()),
      channel(checked_choices(request, engine), std::move(cancellations)) {
  if (!has_own_seed) request.sampling.seed = request.default_seed;
  if (!request.sampling.seed) {
    std::random_device entropy;
    request.sampling.seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
  }
  if (!request.ignore_eos)
    end_tokens.insert(end_tokens.end(), engine.end_tokens.begin(), engine.end_tokens.end());
  std::ranges::sort(end_tokens);
  end_tokens.erase(std::ranges::unique(end_tokens).begin(), end_tokens.end());
}

}  // namespace quire
