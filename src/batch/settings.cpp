#include "batch/settings.h"

#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/sha256.h"

namespace quire::batch {
namespace {

// Short, since each line of a batch job's output has several.
template <typename... Parts>
std::string short_digest(const Parts&... parts) {
  const Digest digest = Sha256().add(fmt::to_string(std::tie(parts...))).finish();
  return to_hex(std::span(digest).first(4));
}

std::string chat_digest(const chat::Prompter& prompter) {
  const PromptEncoder& encoder = prompter.encoder();
  std::vector<Token> builtin_sample;
  if (encoder.builtin_chat())
    builtin_sample = encoder.builtin_chat()(std::array{ChatMessage{"user", "a"}}, {});
  std::string identity = encoder.chat_template() ? encoder.chat_template()->identity() : "";
  if (!encoder.source().quotes_messages) identity += " unquoted";
  const chat::TemplateTraits& traits = prompter.traits();
  if (traits.tags != &chat::kThinkTags) identity += traits.tags->opener;
  return short_digest(identity, builtin_sample,
                      nlohmann::json(prompter.default_variables()).dump(),  // With its keys sorted.
                      static_cast<int>(traits.calls->outline().name), traits.parses_reasoning);
}

std::string defaults_digest(const serving::GenerationDefaults& defaults, const EngineInfo& engine) {
  const SamplingParams& sampling = defaults.sampling;
  return short_digest(sampling.repetition_penalty, sampling.temperature, sampling.min_p, sampling.top_k,
                      sampling.top_p, defaults.max_new_tokens.value_or(0), engine.end_tokens);
}

Json settings_of_model(const serving::ServedModel& model) {
  const EngineInfo& engine = model.engine.info();
  Json settings = {
      {"fingerprint", engine.fingerprint},
      {"tokenizer", short_digest(tokenizer_identity(model.prompter.encoder().source().tokenizer_folder))},
      {"chat_template", chat_digest(model.prompter)}};
  if (model.inputs) {
    settings["prompts"] = short_digest(model.inputs->identity());
  } else {
    settings["generation_config"] = defaults_digest(model.defaults, engine);
    if (model.defaults.caps_length) settings["max_new_tokens"] = *model.defaults.max_new_tokens;
  }
  std::string adapters;
  for (const auto& adapter : model.adapters().all()) {
    adapters += fmt::format("{:?} {}\n", adapter->name, adapter->weights.identity());
  }
  if (!adapters.empty()) settings["lora_modules"] = short_digest(adapters);
  settings["max_model_len"] = engine.max_model_len;
  if (engine.max_logprobs != EngineOptions().max_logprobs) settings["max_logprobs"] = engine.max_logprobs;
  if (model.options.return_tokens_as_token_ids) settings["return_tokens_as_token_ids"] = true;
  // They decide which rows are refused. The default is left out, so that the model's folder may move.
  if (!model.options.served_model_names.empty()) {
    settings["served_model_name"] = fmt::to_string(fmt::join(model.options.served_model_names, " "));
  }
  return settings;
}

}  // namespace

Json settings_of(const serving::Service& service, const RowDefaults& rows, InputFormat format) {
  Json settings = settings_of_model(service.models().front());
  settings["input_format"] = name_of(format);
  if (rows.chat) settings["chat"] = true;
  if (rows.max_tokens) settings["max_tokens"] = *rows.max_tokens;
  for (const auto& [key, value] : rows.sampling.items())
    settings[key] = value.is_primitive() ? value : Json(short_digest(to_text(value)));
  if (rows.system_prompt) settings["system_prompt"] = short_digest(*rows.system_prompt);
  if (rows.seed != 0) settings["seed"] = rows.seed;
  if (rows.truncate) settings["truncate"] = true;
  if (rows.dimensions) settings["dimensions"] = *rows.dimensions;
  if (rows.prompt_name) settings["prompt_name"] = *rows.prompt_name;
  if (rows.prompt_text) settings["prompt_text"] = short_digest(*rows.prompt_text);
  for (std::size_t i = 1; i < service.models().size(); ++i) {
    settings[fmt::format("extra_model_{}", i)] =
        short_digest(to_text(settings_of_model(service.models()[i])));
  }
  return settings;
}

}  // namespace quire::batch
