// vLLM's config file, as the object that a JSON config file would hold.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>

#include "cli/options.h"

namespace quire::cli {

bool is_yaml(const std::filesystem::path& path);  // By its extension.

// Its keys are flags without their first dashes, in any spelling that the command line takes.
nlohmann::json read_yaml_config(const std::filesystem::path& path, const std::vector<Option>& options);

}  // namespace quire::cli
