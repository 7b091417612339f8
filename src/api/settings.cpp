#include "api/settings.h"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/sha256.h"

namespace quire::api {
namespace {

// Short, since each line of a batch job's output has several.
template <typename... Parts>
std::string short_digest(const Parts&... parts) {
  const Digest digest = Sha256().add(fmt::to_string(std::tie(parts...))).finish();
  return to_hex(std::span(digest).first(4));
}

std::string chat_digest(const Prompter& prompter) {
  std::vector<Token> builtin_sample;
  if (prompter.builtin_chat) builtin_sample = prompter.builtin_chat(std::array{ChatMessage{"user", "a"}}, {});
  std::string identity = prompter.chat_template ? prompter.chat_template->identity() : "";
  if (!prompter.quotes_messages) identity += " unquoted";
  return short_digest(identity, builtin_sample,
                      nlohmann::json(prompter.default_variables).dump(),  // With its keys sorted.
                      static_cast<int>(prompter.dialect.calls->format), prompter.dialect.thinks);
}

}  // namespace

Json describe_settings(const EngineInfo& engine, const Prompter& prompter,
                       const GenerationDefaults& defaults) {
  const SamplingParams& sampling = defaults.sampling;
  return {{"fingerprint", engine.fingerprint},
          {"tokenizer", short_digest(tokenizer_identity(prompter.tokenizer_folder))},
          {"chat_template", chat_digest(prompter)},
          {"generation_config",
           short_digest(sampling.repetition_penalty, sampling.temperature, sampling.min_p, sampling.top_k,
                        sampling.top_p, defaults.max_new_tokens.value_or(0), engine.end_tokens)},
          {"max_model_len", engine.max_model_len}};
}

}  // namespace quire::api
