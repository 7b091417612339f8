#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/error.h"
#include "base/files.h"
#include "cli/options.h"

namespace quire::cli {
namespace {

// Levenshtein's.
int edit_distance(std::string_view from, std::string_view to) {
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    int diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const int replaced = diagonal + (letter != to[i - 1]);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

const Option& find_option(const std::filesystem::path& path, const std::vector<Option>& options,
                          const std::string& key) {
  const std::string shown = key.substr(0, 80);
  const Option& nearest = *std::ranges::min_element(
      options, {}, [&](const Option& option) { return edit_distance(shown, option.key); });
  if (nearest.key != key)
    fail("{}: unknown key {:?}; the nearest is {:?}", path.string(), shown, nearest.key);
  return nearest;
}

std::string word_of(const nlohmann::json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Words words_of(const std::string& where, const Option& option, const nlohmann::json& value) {
  if (!value.is_structured() || option.takes_object()) return {word_of(value)};
  if (!option.is_list()) fail("{} is an {}, but must be a single value", where, value.type_name());
  const auto is_word = [](const nlohmann::json& item) { return item.is_string() || item.is_number(); };
  if (value.is_object() || value.empty() || !std::ranges::all_of(value, is_word)) {
    fail("{} must be a string, or an array of one or more", where);
  }
  Words words;
  for (const nlohmann::json& item : value) words.push_back(word_of(item));
  return words;
}

}  // namespace

void apply_config_file(const std::filesystem::path& path, const std::vector<Option>& options) {
  const nlohmann::json config = read_json_object(path);
  for (const auto& [key, value] : config.items()) {
    const Option& option = find_option(path, options, key);
    const std::string where = fmt::format("{}: {}", path.string(), key);
    if (!value.is_null()) option.set(where, words_of(where, option, value));
  }
}

}  // namespace quire::cli
