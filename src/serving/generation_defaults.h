// What a request gets where it says nothing: the maker's advice in generation_config.json, read as vLLM does.
#pragma once

#include <filesystem>
#include <optional>

#include "quire/engine.h"

namespace quire::serving {

struct GenerationDefaults {
  // Gives `max_new_tokens` to a request without a limit, unless the context would end it sooner.
  void limit_length(Request& request, int max_model_len) const;

  SamplingParams sampling;
  std::optional<int> max_new_tokens;
};

// Logs what the file sets. It may be absent.
GenerationDefaults read_generation_defaults(const std::filesystem::path& model);

}  // namespace quire::serving
