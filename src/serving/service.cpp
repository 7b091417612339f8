#include "serving/service.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "engine/model_folders.h"
#include "hub/hub.h"
#include "model/config.h"
#include "serving/errors.h"

namespace quire::serving {
namespace {

std::filesystem::path locate_tokenizer(const std::filesystem::path& model_folder,
                                       const ServiceOptions& options) {
  const bool is_models = options.tokenizer.value_or(options.engine.model) == options.engine.model;
  if (is_models && !options.tokenizer_revision) return model_folder;
  try {
    return locate_checkpoint({.model = options.tokenizer.value_or(options.engine.model),
                              .revision = options.tokenizer_revision.value_or(EngineOptions().revision),
                              .with_weights = false,
                              .check = nullptr});
  } catch (const std::runtime_error& error) {
    fail("--tokenizer: {}", error.what());
  }
}

// The config comes first, as its errors say best what is wrong with a folder. Random weights may come
// without a tokenizer.
chat::Prompter load_prompter(const std::filesystem::path& model_folder, const ServiceOptions& options) {
  const int vocab_size = read_model_spec(model_folder).vocab_size;
  PromptEncoder::Source source{.model_folder = model_folder,
                               .tokenizer_folder = locate_tokenizer(model_folder, options),
                               .chat_template = options.chat_template,
                               .quotes_messages = !options.special_tokens_in_messages};
  if (options.engine.load_format == LoadFormat::kDummy && source.tokenizer_folder == model_folder) {
    source.byte_vocab_size = vocab_size;
  }
  return {PromptEncoder(std::move(source)), options.prompter, refuse_request};
}

// Tuned versions of one model often rename a few reserved tokens, which costs only a few drafts.
void check_draft_tokenizer(const Tokenizer& draft, const Tokenizer& target) {
  int differing = 0;
  for (Token id = 0; id < target.vocab_size(); ++id) differing += draft.bytes_of(id) != target.bytes_of(id);
  if (differing <= target.vocab_size() / 100) return;
  fail("--draft-model must have the model's vocabulary, but {} of its {} token ids mean something else there",
       differing, target.vocab_size());
}

// A tokenizer or template that Quire cannot read is reported before the weights are downloaded.
std::filesystem::path locate(const ServiceOptions& options) {
  return locate_model(options.engine, [&](const std::filesystem::path& model_folder) {
    const std::filesystem::path folder = locate_tokenizer(model_folder, options);
    load_tokenizer(folder);
    ChatTemplate::load(folder, options.chat_template);
  });
}

// Names the models by their folders, so that the engine does not ask the hub again, or read a tokenizer.
EngineOptions completed(EngineOptions options, const std::filesystem::path& folder,
                        const Tokenizer& tokenizer) {
  options.model = folder;
  adopt_tokenizer(tokenizer, options);
  if (options.draft_model.empty()) return options;
  options.draft_model = locate_draft_model(options);
  if (has_tokenizer(folder) && has_tokenizer(options.draft_model)) {
    check_draft_tokenizer(*load_tokenizer(options.draft_model), tokenizer);
  }
  return options;
}

// `vocab_size` is the model's. A special token is no text.
std::vector<std::string> token_texts(const Tokenizer& tokenizer, int vocab_size) {
  std::vector<std::string> texts(vocab_size);
  for (Token id = 0; id < vocab_size; ++id) {
    if (!tokenizer.is_special(id)) texts[id] = tokenizer.bytes_of(id);
  }
  return texts;
}

}  // namespace

ServedModel::ServedModel(const ServiceOptions& options, const std::filesystem::path& folder)
    : prompter(load_prompter(folder, options)),
      defaults(options.generation_config == GenerationConfig::kAuto ? read_generation_defaults(folder)
                                                                    : GenerationDefaults()),
      engine(load_model(completed(options.engine, folder, prompter.tokenizer()))),
      grammars([this] { return token_texts(prompter.tokenizer(), engine.info().vocab_size); },
               options.max_grammar_seconds),
      names(options.served_model_names.empty() ? std::vector{options.engine.model}
                                               : options.served_model_names),
      metrics(name(), options.engine, engine.info()),
      seeds(options.seed) {}

Service::Service(const ServiceOptions& options) : model_(options, locate(options)) {}

ServedModel& Service::model(std::string_view name) {
  if (std::ranges::count(model_.names, name) != 0) return model_;
  throw StatusError(404,
                    fmt::format("The model '{:.200}' does not exist. This is '{}'.", name,
                                fmt::join(model_.names, "' or '")),
                    "model", "model_not_found");
}

}  // namespace quire::serving
