#include "cli/settings.h"

#include <algorithm>

#include "base/error.h"
#include "cli/config_file.h"

namespace quire::cli {
namespace {

const Option& option_of(const std::vector<Option>& options, const Setting& setting) {
  return *std::ranges::find(options, setting.key, &Option::key);
}

bool names_a_model(const Settings& settings) {
  return std::ranges::count(settings, "model", &Setting::key) != 0;
}

// Adds what has no effect to `notes`.
serving::ModelOptions options_of(const ModelEntry& entry, const Settings& outer, Words& notes) {
  if (!names_a_model(entry.settings)) fail("{} needs the key \"model\"", entry.where);
  Options own;
  const std::vector<Option> options = bind_options(own);
  for (const Setting& setting : outer) {
    const Option& option = option_of(options, setting);
    if (option.scope != Scope::kModel) option.set(setting.where, setting.words);
  }
  own.notes.clear();
  for (const Setting& setting : entry.settings) {
    const Option& option = option_of(options, setting);
    if (option.scope == Scope::kProcess) {
      fail("{} applies to the whole process, so give it outside this model's options", setting.where);
    }
    option.set(setting.where, setting.words);
  }
  for (const std::string& note : own.notes) notes.push_back(fmt::format("{}: {}", entry.where, note));
  return own.model;
}

// Beside a list of models, it could be meant for the first or for all.
void refuse_stray_model_option(const Settings& settings, const std::vector<Option>& options) {
  for (const Setting& setting : settings) {
    if (option_of(options, setting).scope != Scope::kModel) continue;
    fail("{} is an option of one model, so put it into an entry of the config file's models", setting.where);
  }
}

}  // namespace

Options read_options(const std::optional<std::filesystem::path>& config_file, const Settings& flags) {
  Options result;
  const std::vector<Option> options = bind_options(result);
  auto [settings, entries] = config_file ? read_config_file(*config_file, options) : ConfigFile();
  settings.insert(settings.end(), flags.begin(), flags.end());
  for (const Setting& setting : settings) option_of(options, setting).set(setting.where, setting.words);

  result.names_model = names_a_model(settings) || !entries.empty();
  const bool first_is_listed = !entries.empty() && !names_a_model(settings);
  if (first_is_listed) refuse_stray_model_option(settings, options);
  const Words& extras = result.extra_model_texts;
  if (const std::size_t count = entries.size() + extras.size() + !first_is_listed; count > kMaxModels) {
    fail("{} models are given, and the limit is {}", count, kMaxModels);
  }
  for (std::size_t i = 0; i < extras.size(); ++i) {
    const std::string where =
        extras.size() == 1 ? "--extra-model" : fmt::format("--extra-model number {}", i + 1);
    entries.push_back(read_extra_model(where, extras[i], options));
  }
  for (const ModelEntry& entry : entries)
    result.extra_models.push_back(options_of(entry, settings, result.notes));
  if (first_is_listed) {
    result.model = std::move(result.extra_models.front());
    result.extra_models.erase(result.extra_models.begin());
  }
  return result;
}

}  // namespace quire::cli
