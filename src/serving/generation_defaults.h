// What a request gets where it says nothing: the maker's advice in generation_config.json, read as vLLM does.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "quire/engine.h"

namespace quire::serving {

struct GenerationDefaults {
  // Gives `max_new_tokens` to a request without a limit, unless the context would end it sooner. If
  // `caps_length`, it also replaces a higher limit.
  void limit_length(Request& request, int max_model_len) const;

  SamplingParams sampling;
  std::optional<int> max_new_tokens;
  bool caps_length = false;  // As in vLLM, if the operator gave that number.
};

// Logs what is set. The file may be absent, and without a `model` none is read. `overrides` is a JSON object
// whose keys replace the file's, or empty.
GenerationDefaults read_generation_defaults(const std::optional<std::filesystem::path>& model,
                                            const std::string& overrides = {});

}  // namespace quire::serving
