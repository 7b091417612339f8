#include "model/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/ranges.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/field.h"
#include "base/files.h"
#include "checkpoint/weight_files.h"
#include "kernels/lora.h"

namespace quire {
namespace {

constexpr int kPeftDefaultRank = 8;  // And its default alpha.

// One for each module of a model of 500 layers.
constexpr std::size_t kMaxModulePatterns = 4096;

// Sound patterns take a few hundred on a module's name.
constexpr int kMaxPatternSteps = 100'000;

// These matter only to training, or change no result.
constexpr auto kIdleAdapterKeys = std::to_array<std::string_view>(
    {"auto_mapping", "corda_config", "ensure_weight_tying", "eva_config", "fan_in_fan_out", "inference_mode",
     "layers_pattern", "loftq_config", "lora_dropout", "megatron_config", "megatron_core", "merge_weights",
     "peft_version", "qalora_group_size", "runtime_config", "task_type"});

// The others, such as PiSSA, OLoRA, CorDA and LoftQ, change the base model's weights.
constexpr auto kPlainInitializations =
    std::to_array<std::string_view>({"eva", "gaussian", "mica", "nora", "orthogonal"});

constexpr const char* kMergeAdvice = "merge the adapter into its base model with merge_and_unload()";

// Its keys keep their order, which decides among patterns.
Field read_ordered_file(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return {parse_json_object<Json>(text), refuse_in_file(path)};
  } catch (const std::runtime_error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

// It must match all of a name.
ModuleTest name_test(const std::filesystem::path& file, const Field& entry, std::string_view expression) {
  const std::string pattern = fmt::format("(*LIMIT_MATCH={})^({})$", kMaxPatternSteps, expression);
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), 0, &error, &place, nullptr),
      pcre2_code_free);
  if (!code) entry.refuse("is not a regular expression");
  return [code, file, field = entry.path()](const std::string& module) {
    const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0,
                                   0, data.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) fail("{}: {:.120} takes too long to match", file.string(), field);
    return result >= 0;
  };
}

// One regular expression, or a list of how names end after a dot. Null matches none.
ModuleTest listed_modules(const std::filesystem::path& file, const Field& field) {
  if (field.json().is_string()) return name_test(file, field, field.as<std::string>());
  std::set<std::string, std::less<>> ends;
  for (const Field& item : field ? field.items() : std::vector<Field>()) ends.insert(item.as<std::string>());
  return [ends](std::string_view module) {
    for (std::size_t dot = 0; dot != std::string_view::npos && !ends.contains(module);) {
      dot = module.find('.');
      module.remove_prefix(dot + 1);
    }
    return ends.contains(module);
  };
}

// Without targets, PEFT takes a family's usual ones, and the tensors tell which those are.
ModuleTest read_selection(const std::filesystem::path& path, const Field& file) {
  const Field targets = file["target_modules"].unless("all-linear");
  const Field chosen = file["layers_to_transform"];
  std::vector<int> layers;
  if (chosen)
    layers = chosen.json().is_array() ? chosen.as<std::vector<int>>() : std::vector{chosen.as<int>()};
  const ModuleTest is_in_layers = name_test(
      path, chosen, layers.empty() ? ".*" : fmt::format(R"(.*layers\.({})\..*)", fmt::join(layers, "|")));
  return [is_in_layers, has_targets = static_cast<bool>(targets), is_target = listed_modules(path, targets),
          is_excluded = listed_modules(path, file["exclude_modules"])](const std::string& module) {
    return (!has_targets || is_target(module)) && is_in_layers(module) && !is_excluded(module);
  };
}

template <typename Read>
std::vector<ModulePattern> read_module_patterns(const std::filesystem::path& file, const Field& object,
                                                const Read& read) {
  const auto entries = object.members();
  if (entries.size() > kMaxModulePatterns) object.refuse("has more than {} keys", kMaxModulePatterns);
  std::vector<ModulePattern> patterns;
  patterns.reserve(entries.size());
  for (const auto& [key, entry] : entries) {  // As in PEFT, a key may also match all that follows a dot.
    patterns.push_back(
        {name_test(file, entry, fmt::format(R"((.*\.)?({}))", key)), static_cast<double>(read(entry))});
  }
  return patterns;
}

double setting_of(const std::string& module, const std::vector<ModulePattern>& patterns, double usual) {
  const auto found = std::ranges::find_if(patterns, [&](const auto& one) { return one.matches(module); });
  return found == patterns.end() ? usual : found->value;
}

// PEFT adds a key for each variant, and leaves it null, false or empty in adapters that do not use it.
void refuse_lora_variants(const Field& file) {
  file["bias"].refuse_unless("none", fmt::format("trained biases are not supported; {}", kMergeAdvice));
  if (const Field init = file["init_lora_weights"];
      init && !init.json().is_boolean() &&
      std::ranges::count(kPlainInitializations, init.as<std::string>()) == 0) {
    init.refuse_value(
        "an adapter that changes its base model's weights is not supported; convert it to plain LoRA, or {}",
        kMergeAdvice);
  }
  for (const auto& [key, field] : file.members()) {
    if (field.was_read() || std::ranges::count(kIdleAdapterKeys, key) > 0) continue;
    if (field.json().empty() || field == false) continue;
    field.refuse_value("only plain LoRA is supported; {}", kMergeAdvice);
  }
}

}  // namespace

int AdapterConfig::rank_of(const std::string& module) const {
  return static_cast<int>(setting_of(module, rank_patterns, rank));
}

double AdapterConfig::scale_of(const std::string& module) const {
  const double own_rank = rank_of(module);
  return setting_of(module, alpha_patterns, alpha) / (is_rank_stabilized ? std::sqrt(own_rank) : own_rank);
}

bool is_adapter(const std::filesystem::path& folder) { return is_present(folder / kAdapterConfig); }

AdapterConfig read_adapter_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kAdapterConfig;
  const Field file = read_ordered_file(path);
  if (const Field type = file["peft_type"]; type != "LORA") type.refuse_value("only \"LORA\" is supported");

  const auto read_rank = [](const Field& field) { return field.in_range(1, kMaxLoraRank); };
  AdapterConfig config;
  file["base_model_name_or_path"].read_into(config.base_model);
  config.base_revision = file["revision"].unless("").optional<std::string>();
  config.rank = file["r"].count(kPeftDefaultRank, kMaxLoraRank);
  config.alpha = file["lora_alpha"].value_or<float>(kPeftDefaultRank);
  file["use_rslora"].read_into(config.is_rank_stabilized);
  config.rank_patterns = read_module_patterns(path, file["rank_pattern"], read_rank);
  config.alpha_patterns =
      read_module_patterns(path, file["alpha_pattern"], [](const Field& field) { return field.as<float>(); });
  config.selects = read_selection(path, file);
  config.max_rank = config.rank;
  for (const ModulePattern& pattern : config.rank_patterns) {
    config.max_rank = std::max(config.max_rank, static_cast<int>(pattern.value));
  }
  refuse_lora_variants(file);
  return config;
}

}  // namespace quire
