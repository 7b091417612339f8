#include "cli/spelling.h"

#include <array>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "cli/llama_flags.h"
#include "cli/suggestions.h"

namespace quire::cli {
namespace {

// An argument such as --name.field=value, in which the last two parts may be missing.
struct Flag {
  explicit Flag(const std::string& argument)
      : name(argument.substr(0, argument.find_first_of(".="))),
        field(argument.substr(name.size(), argument.find('=') - name.size())),
        value(argument.substr(name.size() + field.size())) {
    std::ranges::replace(name, '_', '-');
  }

  std::string name;
  std::string field;  // With its dot.
  std::string value;  // With its equals sign.
};

const Option* find_option(const std::vector<Option>& options, const std::string& name) {
  const auto found = std::ranges::find_if(options, [&](const Option& option) {
    return name == option.flag() || std::ranges::count(option.aliases, name) != 0 ||
           (option.letter && name == std::string{'-', option.letter});
  });
  return found == options.end() ? nullptr : &*found;
}

// The switch that `name` turns off.
const Option* find_opposite(const std::vector<Option>& options, const std::string& name) {
  for (const auto& [prefix, instead] : {std::pair<std::string_view, const char*>{"--no-", "--"},
                                        {"--disable-", "--enable-"},
                                        {"--enable-", "--disable-"}}) {
    if (!name.starts_with(prefix)) continue;
    const Option* option = find_option(options, instead + name.substr(prefix.size()));
    if (option && option->is_switch()) return option;
  }
  return nullptr;
}

// As in vLLM, a field's text is JSON if it can be. A number such as .5 counts too.
nlohmann::json field_value(const std::string& text) {
  try {
    const char* zero = text.starts_with('.') ? "0" : "";
    return parse_json_object<nlohmann::json>(fmt::format(R"({{"value":{}{}}})", zero, text)).at("value");
  } catch (const std::runtime_error&) {
    return text;
  }
}

// The member that a path such as ".a.b" names.
nlohmann::json& field_at(nlohmann::json& object, const Flag& flag) {
  if (std::ranges::count(flag.field, '.') > kMaxJsonDepth) fail("{} has too many dots", flag.name);
  nlohmann::json* member = &object;
  for (const auto key : std::views::split(std::string_view(flag.field).substr(1), '.')) {
    if (!member->is_object()) *member = nlohmann::json::object();
    member = &(*member)[std::string(key.begin(), key.end())];
  }
  return *member;
}

// Whatever follows --api-key may be a key, which must not be taken for the model or quoted as an unknown
// flag.
bool may_be_a_key(const std::string& word, const std::vector<Option>& options) {
  if (!word.starts_with('-')) return !is_path(word);
  return !word.starts_with("--") && word != "-h" && !find_option(options, Flag(word).name) &&
         !find_llama_flag(word);
}

// The option of a short flag that has its value attached, as in -O3.
const Option* find_by_letter(const std::vector<Option>& options, const std::string& argument,
                             Command command) {
  const auto found = std::ranges::find_if(options, [&](const Option& option) {
    return option.letter && argument.starts_with(std::string{'-', option.letter}) &&
           option.belongs_to(command);
  });
  return found == options.end() ? nullptr : &*found;
}

// llama.cpp's server takes the sampling flags too, as defaults for its requests. Other flags stay as they
// are.
std::string as_servers_default(const std::string& argument, const std::vector<Option>& options) {
  constexpr auto kDefaults =
      std::to_array<std::string_view>({"temperature", "top_p", "top_k", "min_p", "repetition_penalty"});
  const Flag flag(argument);
  const LlamaFlag* known = find_llama_flag(flag.name);
  const Option* option = find_option(options, flag.name);
  std::string_view key;
  if (known) key = known->meaning;
  if (option) key = option->key;
  if (!flag.field.empty() || std::ranges::count(kDefaults, key) == 0) return argument;
  return fmt::format("--override-generation-config.{}{}", key, flag.value);
}

// Returns whether the flag has taken `following`, the next argument, as its value.
bool add_llama_flag(const LlamaFlag& known, const Flag& flag, const std::string& following,
                    const CommandInfo& command, const std::vector<Option>& options, Respelled& result) {
  constexpr auto kStates = std::to_array<std::string_view>(
      {"on", "enabled", "true", "1", "off", "disabled", "false", "0", "auto", "-1"});
  const bool is_state = std::ranges::count(kStates, following) > 0;
  const bool takes_next = flag.value.empty() && (known.value == LlamaFlag::Value::kOne ||
                                                 (known.value == LlamaFlag::Value::kOnOrOff && is_state));
  std::string value = takes_next ? following : "";
  if (!flag.value.empty()) value = flag.value.substr(1);
  if (const std::optional<Translation> translation = translate(known, flag.name, value, result.notes)) {
    const Option& option = *std::ranges::find(options, translation->first, &Option::key);
    if (!option.belongs_to(command.command)) refuse_flag(flag.name, &option, command, options);
    result.arguments.push_back(option.flag() + '=' + translation->second);
    if (option.is_list()) result.further.push_back({&option, {}});
  }
  return takes_next;
}

}  // namespace

SpelledOption find_spelled(const std::vector<Option>& options, std::string flag) {
  std::ranges::replace(flag, '_', '-');
  if (const Option* option = find_option(options, flag)) return {option};
  return {find_opposite(options, flag), true};
}

bool is_path(const std::string& word) {
  std::error_code ignored;  // The exception would quote it.
  return std::filesystem::exists(word, ignored);
}

Respelled respell(const Words& arguments, const CommandInfo& command, const std::vector<Option>& options) {
  Respelled result;
  std::map<const Option*, nlohmann::json> objects;
  std::map<const Option*, std::string> wholes;  // The last text of each option that takes an object.
  auto next = arguments.begin();
  while (next != arguments.end() && *next != "--") {
    const std::string argument =
        command.command == Command::kServe ? as_servers_default(*next++, options) : *next++;
    const Flag flag(argument);
    const auto [named, is_opposite] = find_spelled(options, flag.name);
    const Option* option = is_opposite ? nullptr : named;
    const bool value_follows = flag.value.empty() && next != arguments.end();

    if (named && named->commands.empty()) {
      fail("{} is not supported, and vLLM has dropped it too: remove it", flag.name);
    }
    const std::string written = argument.substr(0, argument.find('='));
    if (named && !named->belongs_to(command.command)) refuse_flag(written, named, command, options);

    if (!named) {
      if (const LlamaFlag* known = flag.field.empty() ? find_llama_flag(flag.name) : nullptr) {
        if (add_llama_flag(*known, flag, value_follows ? *next : "", command, options, result)) ++next;
        continue;
      }
      const bool is_known = written == "--config" || argument == "-h" || argument == "--help" ||
                            find_by_letter(options, argument, command.command);
      if (argument.starts_with('-') && argument.size() > 1 && !is_known)
        refuse_flag(written, nullptr, command, options);
      result.arguments.push_back(argument);
      if (argument == "--config" && value_follows) result.arguments.push_back(*next++);
    } else if (!option && flag.field.empty()) {
      result.arguments.push_back(named->opposite_flag() + flag.value);
    } else if (!flag.field.empty()) {
      if (option && option->takes_object()) {
        if (!value_follows && flag.value.empty()) fail("{} needs a value", *std::prev(next));
        field_at(objects[option], flag) = field_value(value_follows ? *next++ : flag.value.substr(1));
      } else {
        result.arguments.push_back(argument);
      }
    } else {
      if (option->takes_object() && value_follows) wholes[option] = *next;
      if (option->takes_object() && !flag.value.empty()) wholes[option] = flag.value.substr(1);
      result.arguments.push_back(option->flag() + flag.value);
      if (value_follows && !option->is_switch()) result.arguments.push_back(*next++);
      if (!option->is_list()) continue;
      const auto is_flag = [](const std::string& word) { return word.starts_with('-'); };
      const auto key_is_next = [&](auto word) {
        return option->key == "api_key" && word != arguments.end() && may_be_a_key(*word, options);
      };
      const auto end =
          value_follows || key_is_next(next) ? std::find_if(next, arguments.end(), is_flag) : next;
      if (key_is_next(end) && is_flag(*end)) {
        fail("--api-key is followed by an unknown flag; keys that start with a dash go in QUIRE_API_KEYS");
      }
      result.further.push_back({option, Words(next, end)});
      next = end;
    }
  }
  for (const auto& [option, fields] : objects) {
    nlohmann::json object = field_value(wholes.contains(option) ? wholes.at(option) : "{}");
    if (!object.is_object()) continue;  // The option refuses that text.
    object.update(fields, /*merge_objects=*/true);
    result.arguments.push_back(option->flag() + '=' +
                               object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  }
  result.arguments.insert(result.arguments.end(), next, arguments.end());
  return result;
}

}  // namespace quire::cli
