// One model of a Service, with all that stands between its engine and text.
#pragma once

#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "chat/prompter.h"
#include "engine/live_control.h"
#include "engine/step_loop.h"
#include "grammar/grammar_cache.h"
#include "serving/generation_defaults.h"
#include "serving/metrics.h"
#include "serving/seed_sequence.h"
#include "text/input_encoder.h"

namespace quire::serving {

// Whence the sampling defaults come: the model's generation_config.json, or nowhere. The names are vLLM's.
enum class GenerationConfig { kAuto, kVllm };

// What a model must do, in vLLM's words. With kPooling, a language model embeds unless it has another task.
enum class Runner { kAuto, kGenerate, kPooling };

struct ModelOptions {
  EngineOptions engine;
  Runner runner = Runner::kAuto;
  std::vector<std::string> served_model_names;  // Replies use the first. Empty: engine.model.
  // The tokenizer and the chat template may come from another model, or another revision.
  std::optional<std::string> tokenizer;
  std::optional<std::string> tokenizer_revision;
  std::optional<std::filesystem::path> chat_template;
  bool special_tokens_in_messages = false;  // A message may spell control tokens, as a template does.
  chat::PrompterOptions prompter;
  GenerationConfig generation_config = GenerationConfig::kAuto;
  std::string generation_overrides;                            // As read_generation_defaults() takes them.
  int max_grammar_seconds = grammar::CompileLimits().seconds;  // To compile one request's output constraint.
  std::optional<std::int64_t> seed;                            // Of a SeedSequence.
  bool return_tokens_as_token_ids = false;  // The default of the request field of that name.

  std::vector<std::string> names() const;
};

// A model whose files are on this machine, and have all been read but for the weights.
struct LocatedModel {
  ModelOptions options;
  EngineOptions engine;  // With folders for names, and with what the tokenizer adds.
  chat::Prompter prompter;
  GenerationDefaults defaults;
  bool ranks_in_chat = false;
};

// Downloads the model if needed.
LocatedModel locate_served_model(const ModelOptions& options);

// Any number of threads may share one.
struct ServedModel {
  ServedModel(std::size_t place, LocatedModel located, LoadedModel loaded);

  const std::string& name() const { return names.front(); }
  AdapterRegistry& adapters() const { return *engine.model().adapters; }

  std::vector<std::string> all_names() const;  // Its own, and then its adapters'.
  bool has_adapter(const std::string& name) const { return !name.empty() && adapters().find(name); }

  const std::size_t index;  // Its place among the Service's models.
  const ModelOptions options;
  const chat::Prompter prompter;  // A model that embeds or classifies has one for its tokenizer.
  const GenerationDefaults defaults;
  StepLoop engine;
  LiveControl control;
  std::optional<InputEncoder> inputs;  // Set if the model embeds or classifies.
  GrammarCache grammars;
  const std::vector<std::string> names;
  Metrics metrics;
  SeedSequence seeds;
  const std::time_t created = std::time(nullptr);
};

}  // namespace quire::serving
