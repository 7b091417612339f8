// Tells a folder as Meta released Llama from one as transformers saves it. The weights and the tokenizer are
// both found differently there.
#pragma once

#include <filesystem>

#include "base/files.h"

namespace quire {

inline constexpr const char* kMetaConfig = "params.json";

// config.json wins where both are there, as in Mistral's repositories.
inline bool is_meta_folder(const std::filesystem::path& folder) {
  return !is_present(folder / "config.json") && is_present(folder / kMetaConfig);
}

}  // namespace quire
