#pragma once

#include <filesystem>
#include <string>

#include "model/spec.h"

namespace quire {

// What the model is to do, if not what its files say.
enum class Conversion { kAuto, kGenerate, kEmbed, kClassify };

// Reads config.json with any generation_config.json and sentence-transformers' files, Meta's params.json, or
// a GGUF file's metadata. Refuses what would run wrongly. `overrides` are as in config_overrides.h.
ModelSpec read_model_spec(const std::filesystem::path& path, Conversion conversion = Conversion::kAuto,
                          const std::string& overrides = {});

}  // namespace quire
