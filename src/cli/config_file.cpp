#include "cli/config_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "cli/suggestions.h"
#include "cli/yaml_config.h"

namespace quire::cli {
namespace {

const Option& find_option(const std::string& place, const std::vector<Option>& options,
                          const std::string& key) {
  const auto found = std::ranges::find(options, key, &Option::key);
  if (found != options.end()) return *found;
  Words keys;
  std::ranges::transform(options, std::back_inserter(keys), &Option::key);
  fail("{}: unknown key {:?}; the nearest is {:?}", place, key.substr(0, 80), nearest(key, keys));
}

std::string word_of(const nlohmann::json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Words words_of(const std::string& where, const Option& option, const nlohmann::json& value) {
  if (!value.is_structured() || option.takes_object()) return {word_of(value)};
  if (!option.is_list() && !option.binding.repeats)
    fail("{} is an {}, but must be a single value", where, value.type_name());
  const auto is_word = [](const nlohmann::json& item) { return item.is_string() || item.is_number(); };
  if (value.is_object() || value.empty() || !std::ranges::all_of(value, is_word)) {
    fail("{} must be a string, or an array of one or more", where);
  }
  Words words;
  for (const nlohmann::json& item : value) words.push_back(word_of(item));
  return words;
}

Settings settings_of(const std::string& place, const nlohmann::json& object,
                     const std::vector<Option>& options) {
  Settings settings;
  for (const auto& [key, value] : object.items()) {
    const Option& option = find_option(place, options, key);
    const std::string where = fmt::format("{}: {}", place, key);
    if (!value.is_null()) settings.push_back({key, where, words_of(where, option, value)});
  }
  return settings;
}

ModelEntry entry_of(const std::string& where, const nlohmann::json& value,
                    const std::vector<Option>& options) {
  if (value.is_string()) return {where, {{"model", where, {value.get<std::string>()}}}};
  if (!value.is_object()) fail("{} must be a model's name, or an object with its options", where);
  return {where, settings_of(where, value, options)};
}

}  // namespace

ConfigFile read_config_file(const std::filesystem::path& path, const std::vector<Option>& options) {
  nlohmann::json object = is_yaml(path) ? read_yaml_config(path, options) : read_json_object(path);
  if (object.contains("extra_model"))
    fail("{}: a config file lists its models under the key \"models\"", path.string());
  const nlohmann::json models = std::move(object["models"]);
  object.erase("models");
  if (!models.is_null() && (!models.is_array() || models.size() > kMaxModels)) {
    fail("{}: models must be an array of up to {} names or objects", path.string(), kMaxModels);
  }
  ConfigFile config{.settings = settings_of(path.string(), object, options)};
  for (const nlohmann::json& entry : models) {
    const std::string where = fmt::format("{}: models[{}]", path.string(), config.models.size());
    config.models.push_back(entry_of(where, entry, options));
  }
  return config;
}

ModelEntry read_extra_model(const std::string& where, const std::string& text,
                            const std::vector<Option>& options) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string::npos || text[start] != '{') return entry_of(where, text, options);
  nlohmann::json object;
  try {
    object = parse_json_object<nlohmann::json>(text);
  } catch (const std::runtime_error& error) {
    fail(R"({} must be a name, or JSON in quotes such as '{{"model": "NAME"}}': {})", where, error.what());
  }
  return entry_of(where, object, options);
}

}  // namespace quire::cli
