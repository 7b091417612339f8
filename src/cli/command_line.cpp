#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/settings.h"
#include "cli/spelling.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

// Flags are only collected while parsing, since they must be applied after the config file.
using GivenFlags = std::vector<std::pair<const Option*, std::string>>;

// A switch's opposite is in the help only where it changes the default.
void add_switch(CLI::App& command, const Option& option, GivenFlags& given) {
  const auto add = [&](const std::string& name, const char* value, const std::string& help) {
    const auto collect = [&, value] { given.emplace_back(&option, value); };
    return command.add_flag_callback(name, collect, help)->trigger_on_parse()->disable_flag_override();
  };
  CLI::Option* flag = add(option.flag(), "true", option.description());
  CLI::Option* opposite = add(option.opposite_flag(), "false", "Turn that off.");
  if (option.help.empty()) flag->group("");
  if (option.binding.default_text.empty()) opposite->group("");
}

void add_flag(CLI::App& command, const Option& option, GivenFlags& given) {
  std::string names = option.flag();
  if (option.letter) names = fmt::format("-{},{}", option.letter, names);
  const auto collect = [&](const std::string& text) { given.emplace_back(&option, text); };
  if (option.key == "model") {
    command.add_option_function<std::string>("MODEL", collect, "The same as --model.")->type_name("");
  }
  CLI::Option* flag = command.add_option_function<std::string>(names, collect, option.description());
  flag->type_name(option.binding.value_name)->take_last()->trigger_on_parse(option.binding.repeats);
  if (option.help.empty()) flag->group("");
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

  CLI::App app("Quire, an LLM serving engine.", "quire");
  app.set_version_flag("--version", "quire " QUIRE_VERSION);
  app.require_subcommand(0, 1);
  for (const CommandInfo& info : kCommands) {
    CLI::App& command = *app.add_subcommand(info.name, info.help);
    command.callback([&] { invocation.command = info.command; });
    command.add_option("--config", config, "A JSON file of options, with keys such as max_model_len.")
        ->type_name("FILE");
    for (const Option& option : options) {
      if (std::ranges::count(option.commands, info.command) == 0) continue;
      (option.is_switch() ? add_switch : add_flag)(command, option, given);
    }
  }

  Respelled line = respell(arguments, options);
  try {
    app.parse(Words(line.arguments.rbegin(), line.arguments.rend()));  // CLI11 takes them from the back.
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string_view cause = error.what();
    if (constexpr std::string_view kName = "quire: "; cause.starts_with(kName))
      cause.remove_prefix(kName.size());
    const auto commands = app.get_subcommands();
    fail("{}; see quire {}--help", cause, commands.empty() ? "" : commands[0]->get_name() + ' ');
  }
  if (app.get_subcommands().empty()) fail("name a command, such as serve; see quire --help");

  const auto names_model = [](const auto& flag) { return flag.first->key == "model"; };
  const auto models = std::ranges::count_if(given, names_model);
  if (models > 1) fail("give either MODEL or --model, not both");
  if (models == 0) refuse_model_in_list(line.further, config.has_value());
  invocation.options = read_options(config, flag_settings(given, line.further));
  if (invocation.command == Command::kServe) take_keys_from_environment(invocation.options);
  return invocation;
}

}  // namespace quire::cli
