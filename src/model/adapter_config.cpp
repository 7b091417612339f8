#include "model/adapter_config.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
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

// These matter only to training, or choose the modules, which the tensors tell as well.
constexpr auto kIdleAdapterKeys = std::to_array<std::string_view>(
    {"auto_mapping", "corda_config", "ensure_weight_tying", "eva_config", "exclude_modules", "fan_in_fan_out",
     "inference_mode", "layers_pattern", "layers_to_transform", "loftq_config", "lora_dropout",
     "megatron_config", "megatron_core", "merge_weights", "peft_version", "qalora_group_size",
     "runtime_config", "target_modules", "task_type"});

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

// As in PEFT, it must match all of a name, or all that follows one of its dots.
ModulePattern module_pattern(const std::filesystem::path& file, const Field& entry, std::string_view key,
                             double value) {
  const std::string pattern = fmt::format(R"((*LIMIT_MATCH={})^(.*\.)?({})$)", kMaxPatternSteps, key);
  int error = 0;
  PCRE2_SIZE place = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), 0, &error, &place, nullptr),
      pcre2_code_free);
  if (!code) entry.refuse("is not a regular expression");
  const auto matches = [code, file, field = entry.path()](const std::string& module) {
    const std::shared_ptr<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(module.data()), module.size(), 0,
                                   0, data.get(), nullptr);
    if (result < PCRE2_ERROR_NOMATCH) fail("{}: {:.120} takes too long to match", file.string(), field);
    return result >= 0;
  };
  return {matches, value};
}

template <typename Read>
std::vector<ModulePattern> read_module_patterns(const std::filesystem::path& file, const Field& object,
                                                const Read& read) {
  const auto entries = object.members();
  if (entries.size() > kMaxModulePatterns) object.refuse("has more than {} keys", kMaxModulePatterns);
  std::vector<ModulePattern> patterns;
  patterns.reserve(entries.size());
  for (const auto& [key, entry] : entries) patterns.push_back(module_pattern(file, entry, key, read(entry)));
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
  config.max_rank = config.rank;
  for (const ModulePattern& pattern : config.rank_patterns) {
    config.max_rank = std::max(config.max_rank, static_cast<int>(pattern.value));
  }
  refuse_lora_variants(file);
  return config;
}

}  // namespace quire
