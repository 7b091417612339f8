// Every option of the program. Flags, config keys, --help and the table in docs/cli.md come from here.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "batch/options.h"
#include "cli/bindings.h"
#include "server/server.h"
#include "serving/served_model.h"

namespace quire::cli {

enum class Command { kServe, kGenerate, kChat, kBatch, kBench };

struct CommandInfo {
  Command command;
  const char* name;
  const char* help;
};

inline constexpr std::array<CommandInfo, 5> kCommands = {{
    {Command::kServe, "serve", "Run the OpenAI-compatible server"},
    {Command::kGenerate, "generate", "Continue one prompt, on standard output"},
    {Command::kChat, "chat", "Hold a conversation in the terminal"},
    {Command::kBatch, "batch", "Answer a file of requests or prompts"},
    {Command::kBench, "bench", "Measure prefill and decode speed on random prompts"},
}};

struct Options {
  serving::ModelOptions model;  // The first. Only serve and batch run the others too.
  std::vector<serving::ModelOptions> extra_models;
  Words extra_model_texts;   // As the flags give them.
  bool names_model = false;  // Or else the first is the default.
  server::ServerOptions server;
  std::optional<std::string> url;
  std::optional<std::string> download_dir;
  std::optional<std::string> hf_token;
  Words notes;  // For the log: what was accepted and has no effect.

  std::optional<int> max_tokens;
  Json sampling = Json::object();  // Fields of a request, such as "temperature".
  std::optional<std::int64_t> seed;
  std::optional<std::string> prompt;
  bool chat = false;
  std::optional<std::string> system_prompt;

  batch::BatchOptions batch;  // Its rows take their defaults from the options above.

  std::optional<int> input_len;
  int output_len = 128;
  int concurrency = 1;
  int rounds = 3;
  int waiting = 0;
  bool profile = false;
  bool limits = false;
};

// What an option applies to, where there are several models.
enum class Scope {
  kProcess,  // All alike. A model's entry may not have it.
  kShared,   // Each model, unless its entry has another value.
  kModel,    // The first model, or the one whose entry has it.
};

// The groups of --help, in its order.
enum class Topic {
  kInput,
  kMeasurement,
  kServer,
  kModel,
  kSampling,
  kPooling,
  kAccess,
  kRequests,
  kHardware,
  kMemory,
  kTemplate,
  kSpeculation,
  kLora,
  kCuda
};

struct Option {
  std::string key;  // As in a config file: "max_model_len".
  std::vector<Command> commands;
  Binding binding;
  std::string help;  // Empty for one of vllm_flags.h, which is not listed.
  char letter = 0;   // Of a short flag.
  Words aliases;     // vLLM's other names for the flag, such as "-tp".
  Scope scope = Scope::kProcess;
  Topic topic = Topic::kModel;

  std::string flag() const;  // "--max-model-len".
  std::string opposite_flag() const { return "--no-" + flag().substr(2); }
  std::string description() const;  // The help, with the default.
  bool is_switch() const { return binding.value_name.empty(); }
  bool is_on_by_default() const { return is_switch() && !binding.default_text.empty(); }
  bool belongs_to(Command command) const { return std::ranges::count(commands, command) != 0; }
  bool is_list() const { return binding.clear != nullptr; }
  bool takes_object() const { return binding.value_name == kJsonValue; }

  // Fails with a message that starts with `where`. Only a list takes several words.
  void set(const std::string& where, const Words& words) const;
};

// The options, bound to the fields of `target`, whose present values are shown as the defaults.
std::vector<Option> bind_options(Options& target);

}  // namespace quire::cli
