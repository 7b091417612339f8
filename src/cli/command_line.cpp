#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <sstream>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/settings.h"
#include "cli/spelling.h"
#include "cli/suggestions.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

// Flags are only collected while parsing, since they must be applied after the config file.
using GivenFlags = std::vector<std::pair<const Option*, std::string>>;

void add_switch(CLI::App& app, const Option& option, GivenFlags& given) {
  const auto add = [&](const std::string& name, const char* value) {
    const auto collect = [&, value] { given.emplace_back(&option, value); };
    app.add_flag_callback(name, collect)->trigger_on_parse()->disable_flag_override();
  };
  add(option.flag(), "true");
  add(option.opposite_flag(), "false");
}

void add_flag(CLI::App& app, const Option& option, GivenFlags& given) {
  std::string names = option.flag();
  if (option.letter) names = fmt::format("-{},{}", option.letter, names);
  const auto collect = [&](const std::string& text) { given.emplace_back(&option, text); };
  if (option.key == "model") app.add_option_function<std::string>("MODEL", collect);
  CLI::Option* flag = app.add_option_function<std::string>(names, collect);
  flag->type_name(option.binding.value_name)->take_last()->trigger_on_parse(option.binding.repeats);
}

// A server has chosen the rest for itself.
void check_flags_for_url(const GivenFlags& given, bool has_url) {
  for (const auto& [option, text] : given) {
    const bool is_for_client = option->topic == Topic::kInput || option->key == "model" ||
                               option->key == "api_key" || option->key == "default_chat_template_kwargs" ||
                               (option->topic == Topic::kSampling && option->scope == Scope::kProcess);
    if (has_url && !is_for_client)
      fail("{} is up to the server, and has no effect with --url", option->flag());
    if (!has_url && option->key == "api_key") fail("--api-key is for the server that --url names");
  }
}

// Returns whether the arguments ask for the program's help or version, or for a command's help by its name.
bool print_general_text(const Words& arguments, const std::vector<Option>& options) {
  const std::string& first = arguments.front();
  if (first == "--version") {
    std::cout << "quire " QUIRE_VERSION "\n";
  } else if (first == "help" && arguments.size() > 1) {
    std::cout << command_help(find_command(arguments[1]), options);
  } else if (first == "help" || first == "--help" || first == "-h") {
    std::cout << program_help();
  } else {
    return false;
  }
  return true;
}

// In `--api-key a b`, b may be meant as a key or as the model. Taken for the model, a key would go to the hub
// and into the log; taken for a key, a model's name would open the server. So the word is not even quoted.
void refuse_model_in_list(const std::vector<FurtherWords>& further, bool has_config) {
  for (const FurtherWords& list : further) {
    if (list.words.empty()) continue;
    const std::string& last = list.words.back();
    if (last.find("://") != std::string::npos) continue;  // No model is a URL.
    // A config names the model as a rule. Every model on the hub that Quire can run has an owner.
    if (has_config && last.find('/') == std::string::npos && !is_path(last)) continue;
    fail("{} has several values, so name the model before it or with --model", list.option->flag());
  }
}

Settings flag_settings(const GivenFlags& given, const std::vector<FurtherWords>& further) {
  Settings settings;
  for (const auto& [option, text] : given) {
    Words words = {text};
    const auto last = std::ranges::find(further.rbegin(), further.rend(), option, &FurtherWords::option);
    if (last != further.rend()) words.insert(words.end(), last->words.begin(), last->words.end());
    settings.push_back({option->key, option->flag(), std::move(words)});
  }
  return settings;
}

// vLLM's Helm charts give the key in VLLM_API_KEY. To ignore that, or an empty list, would leave the server
// open.
void take_keys_from_environment(Options& options) {
  if (const std::string key = environment("QUIRE_ADMIN_KEY"); !key.empty() && !options.server.admin_key) {
    options.server.admin_key = key;
  }
  Words& keys = options.server.api_keys;
  if (!keys.empty()) return;
  if (const char* list = std::getenv("QUIRE_API_KEYS")) {  // environment() would take an empty one for unset.
    std::string spaced = list;
    if (spaced.starts_with(kByteOrderMark)) spaced.erase(0, kByteOrderMark.size());  // From a file.
    std::ranges::replace(spaced, ',', ' ');
    std::istringstream stream(spaced);
    for (std::string key; stream >> key;) keys.push_back(key);
    if (keys.empty()) fail("QUIRE_API_KEYS is set, but holds no key");
    options.notes.push_back(fmt::format("Requests need one of the {} key(s) in QUIRE_API_KEYS", keys.size()));
  } else if (const std::string key = environment("VLLM_API_KEY"); !key.empty()) {
    keys = {key};
    options.notes.emplace_back("Requests need the key in VLLM_API_KEY");
  }
}

}  // namespace

std::optional<Invocation> parse_command_line(const Words& arguments) {
  Invocation invocation;
  const std::vector<Option> options = bind_options(invocation.options);
  GivenFlags given;
  std::optional<std::string> config;

  if (arguments.empty()) fail("name a command, such as serve; see quire --help");
  if (print_general_text(arguments, options)) return std::nullopt;
  const CommandInfo& command = find_command(arguments.front());
  invocation.command = command.command;

  CLI::App app("", "quire");
  app.add_option("--config", config)->type_name("FILE");
  for (const Option& option : options) {
    if (option.belongs_to(command.command)) (option.is_switch() ? add_switch : add_flag)(app, option, given);
  }

  const Respelled line = respell({arguments.begin() + 1, arguments.end()}, command, options);
  try {
    app.parse(Words(line.arguments.rbegin(), line.arguments.rend()));  // CLI11 takes them from the back.
  } catch (const CLI::Success&) {
    std::cout << command_help(command, options);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string_view cause = error.what();
    if (constexpr std::string_view kName = "quire: "; cause.starts_with(kName))
      cause.remove_prefix(kName.size());
    fail("{}; see quire {} --help", cause, command.name);
  }

  const auto count_of = [&](std::string_view key) {
    return std::ranges::count_if(given, [&](const auto& flag) { return flag.first->key == key; });
  };
  if (count_of("model") > 1) fail("give either MODEL or --model, not both");
  if (count_of("model") == 0) refuse_model_in_list(line.further, config.has_value());
  invocation.options = read_options(config, flag_settings(given, line.further));
  std::ranges::copy(line.notes, std::back_inserter(invocation.options.notes));
  // A config file's system_prompt may be meant for another command.
  if (count_of("system_prompt") > 0 && count_of("chat") == 0) invocation.options.chat = true;
  if (invocation.command == Command::kGenerate || invocation.command == Command::kChat)
    check_flags_for_url(given, invocation.options.url.has_value());
  if (invocation.command == Command::kServe) take_keys_from_environment(invocation.options);
  return invocation;
}

}  // namespace quire::cli
