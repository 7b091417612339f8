// The model families. Each is a description of how it differs from Llama, and all run on one executor.
#pragma once

#include <string_view>

#include "base/field.h"
#include "checkpoint/model_config.h"

namespace quire {

struct Family {
  std::string_view model_type;
  const char* architecture;  // In any case of letters, which early checkpoints vary.
  const char* defaults;      // JSON: those of its config class that differ from LlamaConfig's.

  // Sets what is particular to the family, in a config that has its shape.
  void (*describe)(const Field& file, ModelConfig& config);
};

// Refuses a config.json of any other architecture.
const Family& family_of(const Field& file);

}  // namespace quire
