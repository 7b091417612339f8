#include "cli/yaml_config.h"

#include <strings.h>
#include <yaml-cpp/yaml.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/json.h"
#include "cli/spelling.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr std::size_t kMaxYamlBytes = 1 << 20;
// An alias repeats its anchor's values, and may lie within them.
constexpr std::size_t kMaxExpandedBytes = 16 << 20;
constexpr std::size_t kNodeBytes = 64;

// YAML 1.1's, as vLLM's parser has them.
std::optional<bool> truth_of(const std::string& text) {
  for (const auto& [yes, no] : {std::pair{"true", "false"}, {"yes", "no"}, {"on", "off"}}) {
    if (strcasecmp(text.c_str(), yes) == 0) return true;
    if (strcasecmp(text.c_str(), no) == 0) return false;
  }
  return std::nullopt;
}

// YAML 1.1 lets a number group its digits, as in 32_768.
std::string ungrouped(std::string text) {
  if (!text.starts_with('_') && text.find_first_not_of("0123456789_.") == std::string::npos)
    std::erase(text, '_');
  return text;
}

nlohmann::json typed_scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;  // It is quoted.
  if (const std::optional<bool> truth = truth_of(text)) return *truth;
  if (std::int64_t whole = 0; parse_number(ungrouped(text), whole)) return whole;
  if (double number = 0; parse_number(ungrouped(text), number) && std::isfinite(number)) return number;
  return text;
}

class YamlReader {
 public:
  explicit YamlReader(const std::vector<Option>& options) : options_(&options) {}

  nlohmann::json settings_in(const YAML::Node& map, bool may_list_models) {
    nlohmann::json settings = nlohmann::json::object();
    for (const auto& member : map) {
      std::string key = key_of(member.first);
      if (key == "models" && may_list_models && member.second.IsSequence()) {
        for (const YAML::Node& entry : member.second)
          settings[key].push_back(entry.IsMap() ? settings_in(entry, false) : text_or_value(entry));
        continue;
      }
      const auto [option, is_opposite] = find_spelled(*options_, "--" + key);
      std::ranges::replace(key, '-', '_');
      if (option) key = option->key;
      if (settings.contains(key)) fail("line {} sets {} a second time", member.first.Mark().line + 1, key);
      settings[key] = option ? setting_for(*option, is_opposite, member.second) : value_of(member.second);
    }
    return settings;
  }

 private:
  nlohmann::json setting_for(const Option& option, bool is_opposite, const YAML::Node& node) {
    // A template whose variable is unset writes this, and the server would be open.
    if (option.key == "api_key" && !node.IsScalar() && node.size() == 0) fail("api-key has no value");
    if (option.is_switch() && node.IsScalar()) {
      if (const std::optional<bool> truth = truth_of(node.Scalar())) return *truth != is_opposite;
    }
    const std::string_view kind = option.binding.value_name;
    if (node.IsScalar() && (kind == "N" || kind == "SIZE")) return ungrouped(text_or_value(node));
    if (!node.IsSequence() || option.takes_object()) return text_or_value(node);
    nlohmann::json words;  // An empty list sets nothing.
    for (const YAML::Node& item : node)
      words.push_back(item.IsMap() ? nlohmann::json(value_of(item).dump()) : text_or_value(item));
    return words;
  }

  // An option reads its own text, so a key such as 007 or a name such as "no" stays as it is written.
  nlohmann::json text_or_value(const YAML::Node& node) {
    if (!node.IsScalar()) return value_of(node);
    count(node);
    return node.Scalar();
  }

  nlohmann::json value_of(const YAML::Node& node, int depth = 0) {
    count(node);
    if (depth > kMaxJsonDepth) fail("it is nested deeper than the limit of {} levels", kMaxJsonDepth);
    if (node.IsScalar()) return typed_scalar(node);
    if (node.IsNull()) return nullptr;
    nlohmann::json value = node.IsMap() ? nlohmann::json::object() : nlohmann::json::array();
    for (const auto& member : node) {
      if (node.IsMap()) {
        value[key_of(member.first)] = value_of(member.second, depth + 1);
      } else {
        value.push_back(value_of(member, depth + 1));
      }
    }
    return value;
  }

  std::string key_of(const YAML::Node& node) {
    count(node);
    if (!node.IsScalar()) fail("line {} has a key that is no text", node.Mark().line + 1);
    if (node.Scalar() == "<<") fail("line {} merges with <<, which is not supported", node.Mark().line + 1);
    return node.Scalar();
  }

  void count(const YAML::Node& node) {
    expanded_bytes_ += kNodeBytes + node.Scalar().size();
    if (expanded_bytes_ > kMaxExpandedBytes)
      fail("its values take more than the limit of {} MiB", kMaxExpandedBytes >> 20);
  }

  const std::vector<Option>* options_;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace

bool is_yaml(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  return strcasecmp(extension.c_str(), ".yaml") == 0 || strcasecmp(extension.c_str(), ".yml") == 0;
}

nlohmann::json read_yaml_config(const std::filesystem::path& path, const std::vector<Option>& options) {
  const std::string text = read_file(path);
  try {
    if (text.size() > kMaxYamlBytes) fail("it is longer than the limit of {} MiB", kMaxYamlBytes >> 20);
    require_utf8(text, "it");
    const std::vector<YAML::Node> documents = YAML::LoadAll(text);
    const auto is_filled = [](const YAML::Node& document) { return !document.IsNull(); };
    const auto filled = std::ranges::find_if(documents, is_filled);
    if (filled == documents.end()) return nlohmann::json::object();
    if (std::ranges::count_if(documents, is_filled) > 1 || !filled->IsMap())
      fail("it must be one YAML document, with lines such as `max-model-len: 4096`");
    return YamlReader(options).settings_in(*filled, /*may_list_models=*/true);
  } catch (const YAML::Exception& error) {
    fail("{}: not valid YAML at line {}: {}", path.string(), error.mark.line + 1, error.msg);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace quire::cli
