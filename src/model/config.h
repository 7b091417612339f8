#pragma once

#include <filesystem>

#include "model/spec.h"

namespace quire {

// Reads config.json and any generation_config.json, Meta's params.json, or a GGUF file's metadata.
// Refuses what would run wrongly.
ModelSpec read_model_spec(const std::filesystem::path& path);

}  // namespace quire
