#include "serving/served_model.h"

#include "base/error.h"
#include "engine/model_folders.h"
#include "hub/hub.h"
#include "model/config.h"
#include "serving/errors.h"

namespace quire::serving {
namespace {

std::filesystem::path locate_tokenizer(const std::filesystem::path& model_folder,
                                       const EngineOptions& located, const ModelOptions& options) {
  const bool is_models = options.tokenizer.value_or(options.engine.model) == options.engine.model;
  if (is_models && !options.tokenizer_revision) return tokenizer_folder(located, model_folder);
  try {
    return locate_checkpoint({.model = options.tokenizer.value_or(options.engine.model),
                              .revision = options.tokenizer_revision.value_or(EngineOptions().revision),
                              .with_weights = false,
                              .check = nullptr});
  } catch (const std::runtime_error& error) {
    fail("--tokenizer: {}", error.what());
  }
}

// Holds the model to the runner, which may set the task.
ModelSpec settle_task(Runner runner, EngineOptions& engine, const std::filesystem::path& folder) {
  ModelSpec spec = read_model_spec(engine, folder);
  const Task task = task_of(spec);
  if (runner == Runner::kGenerate && task != Task::kGenerate) {
    fail("{} is {}, and cannot generate text", engine.model,
         task == Task::kEmbed ? "an embedding model" : "a classifier or a reranker");
  }
  if (runner != Runner::kPooling || task != Task::kGenerate) return spec;
  if (engine.task) fail("--runner pooling and --task generate contradict each other");
  engine.task = Task::kEmbed;
  return read_model_spec(engine, folder);
}

// Random weights may come without a tokenizer.
chat::Prompter load_prompter(const ModelOptions& options, const EngineOptions& located,
                             const std::filesystem::path& folder, const ModelSpec& spec) {
  const bool generates = task_of(spec) == Task::kGenerate;
  PromptEncoder::Source source{.model_folder = folder,
                               .tokenizer_folder = locate_tokenizer(folder, located, options),
                               .chat_template = options.chat_template,
                               .quotes_messages = !options.special_tokens_in_messages,
                               .may_use_builtin_chat = generates};
  if (options.engine.load_format == LoadFormat::kDummy && source.tokenizer_folder == folder) {
    source.byte_vocab_size = spec.vocab_size;
  }
  // A model that does not generate calls no tools, so there is no format to detect.
  const chat::PrompterOptions no_tools{.tool_call_format = chat::ToolCallFormat::kHermes};
  return {PromptEncoder(std::move(source)), generates ? options.prompter : no_tools, refuse_request};
}

// Tuned versions of one model often rename a few reserved tokens, which costs only a few drafts.
void check_draft_tokenizer(const Tokenizer& draft, const Tokenizer& target) {
  int differing = 0;
  for (Token id = 0; id < target.vocab_size(); ++id) differing += draft.bytes_of(id) != target.bytes_of(id);
  if (differing <= target.vocab_size() / 100) return;
  fail("--draft-model must have the model's vocabulary, but {} of its {} token ids mean something else there",
       differing, target.vocab_size());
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

std::vector<std::string> ModelOptions::names() const {
  return served_model_names.empty() ? std::vector{engine.model} : served_model_names;
}

// The config comes first, as its errors say best what is wrong with a folder.
LocatedModel locate_served_model(const ModelOptions& options) {
  EngineOptions engine = options.engine;
  const auto check_before_download = [&](const std::filesystem::path& small_files) {
    settle_task(options.runner, engine, small_files);
    const std::filesystem::path tokenizer = locate_tokenizer(small_files, engine, options);
    load_tokenizer(tokenizer);
    ChatTemplate::load(tokenizer, options.chat_template);
  };
  const std::filesystem::path folder = locate_model(engine, check_before_download);
  const ModelSpec spec = settle_task(options.runner, engine, folder);
  const bool generates = task_of(spec) == Task::kGenerate;
  chat::Prompter prompter = load_prompter(options, engine, folder, spec);
  if (!generates) InputEncoder(prompter.encoder(), ranks_in_chat(spec));  // Only to check its files.
  GenerationDefaults defaults;
  if (generates) {
    const bool reads_file = options.generation_config == GenerationConfig::kAuto;
    defaults = read_generation_defaults(reads_file ? std::optional(folder) : std::nullopt,
                                        options.generation_overrides);
  }
  engine = completed(std::move(engine), folder, prompter.tokenizer());
  return {options, std::move(engine), std::move(prompter), defaults, ranks_in_chat(spec)};
}

ServedModel::ServedModel(std::size_t place, LocatedModel located, LoadedModel loaded)
    : index(place),
      options(std::move(located.options)),
      prompter(std::move(located.prompter)),
      defaults(located.defaults),
      engine(std::move(loaded)),
      control(engine),
      grammars([this] { return token_texts(prompter.tokenizer(), engine.info().vocab_size); },
               options.max_grammar_seconds),
      names(options.names()),
      metrics(name(), options.engine, engine.info()),
      seeds(options.seed) {
  if (engine.info().task != Task::kGenerate) inputs.emplace(prompter.encoder(), located.ranks_in_chat);
}

std::vector<std::string> ServedModel::all_names() const {
  std::vector<std::string> all = names;
  for (const auto& adapter : adapters().all()) {
    if (!adapter->name.empty()) all.push_back(adapter->name);
  }
  return all;
}

}  // namespace quire::serving
