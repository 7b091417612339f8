// A PEFT folder's adapter_config.json.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace quire {

using ModuleTest = std::function<bool(const std::string& module)>;

// A setting for the modules whose names match a regular expression.
struct ModulePattern {
  ModuleTest matches;
  double value = 0;
};

struct AdapterConfig {
  std::string base_model;  // Empty if the file names none.
  std::optional<std::string> base_revision;
  int max_rank = 0;  // Of any module.

  int rank = 0;
  double alpha = 0;
  bool is_rank_stabilized = false;
  std::vector<ModulePattern> rank_patterns;  // The first that matches counts.
  std::vector<ModulePattern> alpha_patterns;
  ModuleTest selects;  // Whether PEFT would adapt the module.

  // A module's name is as in "model.layers.0.self_attn.q_proj".
  int rank_of(const std::string& module) const;
  double scale_of(const std::string& module) const;  // It multiplies B A.
};

bool is_adapter(const std::filesystem::path& folder);

// Refuses all but plain LoRA on an unchanged base model, and names the key.
AdapterConfig read_adapter_config(const std::filesystem::path& folder);

}  // namespace quire
