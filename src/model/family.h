// A family says how its models differ from Llama. Each file families/NAME.cpp defines
// `Family families::NAME()`, and the build finds it there.
#pragma once

#include <string_view>

#include "base/field.h"
#include "model/positions.h"
#include "model/spec.h"

namespace quire {

struct Family {
  std::string_view model_type;
  const char* architecture;  // In any case of letters, which early checkpoints vary.
  const char* defaults;      // JSON: those of its config class that differ from LlamaConfig's.

  // `model` comes with the sizes that config.json gives, with equal layers, and with no position encoding.
  void (*describe)(const Field& config, ModelSpec& model);
};

}  // namespace quire
