#pragma once

#include <filesystem>

#include "model/spec.h"

namespace quire {

// Reads config.json and any generation_config.json, or Meta's params.json. Refuses what would run wrongly.
ModelSpec read_model_spec(const std::filesystem::path& folder);

}  // namespace quire
