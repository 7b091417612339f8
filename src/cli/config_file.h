// Options that are written as JSON or YAML: a config file, and a model with options of its own.
#pragma once

#include "cli/settings.h"

namespace quire::cli {

// Either a model's name, or an object with "model" and further options.
struct ModelEntry {
  std::string where;
  Settings settings;
};

struct ConfigFile {
  Settings settings;
  std::vector<ModelEntry> models;
};

// These check the keys against `options`, and leave the values for those to check.
ConfigFile read_config_file(const std::filesystem::path& path, const std::vector<Option>& options);
ModelEntry read_extra_model(const std::string& where, const std::string& text,
                            const std::vector<Option>& options);

}  // namespace quire::cli
