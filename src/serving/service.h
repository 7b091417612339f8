// The models that a process serves. The server, batch jobs and the terminal commands all go through this.
#pragma once

#include <ctime>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompter.h"
#include "engine/step_loop.h"
#include "grammar/grammar_cache.h"
#include "serving/generation_defaults.h"
#include "serving/metrics.h"
#include "serving/seed_sequence.h"

namespace quire::serving {

// Whence the sampling defaults come: the model's generation_config.json, or nowhere. The names are vLLM's.
enum class GenerationConfig { kAuto, kVllm };

struct ServiceOptions {
  EngineOptions engine;
  std::vector<std::string> served_model_names;  // Replies use the first. Empty: engine.model.
  // The tokenizer and the chat template may come from another model, or another revision.
  std::optional<std::string> tokenizer;
  std::optional<std::string> tokenizer_revision;
  std::optional<std::filesystem::path> chat_template;
  bool special_tokens_in_messages = false;  // A message may spell control tokens, as a template does.
  chat::PrompterOptions prompter;
  GenerationConfig generation_config = GenerationConfig::kAuto;
  int max_grammar_seconds = grammar::CompileLimits().seconds;  // To compile one request's output constraint.
  std::optional<std::int64_t> seed;                            // Of a SeedSequence.
};

// One model's engine, with all that stands between it and text. Any number of threads may share one.
struct ServedModel {
  ServedModel(const ServiceOptions& options, const std::filesystem::path& folder);

  const std::string& name() const { return names.front(); }

  // These two come before the engine, so that a bad file is reported at once.
  const chat::Prompter prompter;
  const GenerationDefaults defaults;
  StepLoop engine;
  GrammarCache grammars;
  const std::vector<std::string> names;
  Metrics metrics;
  SeedSequence seeds;
  const std::time_t created = std::time(nullptr);
};

class Service {
 public:
  // Downloads the model if needed, and returns when it is ready.
  explicit Service(const ServiceOptions& options);

  // The one for requests that name none.
  ServedModel& model() { return model_; }

  // Throws a 404 unless a model has this name.
  ServedModel& model(std::string_view name);

 private:
  ServedModel model_;
};

}  // namespace quire::serving
