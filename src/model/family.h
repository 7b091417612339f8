// A family says how its models differ from Llama. Each file families/NAME.cpp defines
// `Family families::NAME()`, and the build finds it there.
#pragma once

#include <string_view>
#include <vector>

#include "base/field.h"
#include "model/positions.h"
#include "model/spec.h"

namespace quire {

// One of the values of config.json's model_type.
struct ModelType {
  std::string_view name;
  const char* architecture;  // With its usual head, in any case of letters, which early checkpoints vary.
  const char* defaults;      // JSON: those of its config class that differ from LlamaConfig's.

  // If it wraps a text model with towers for images or sound: the type of a text_config that names none.
  std::string_view text_type;
};

struct Family {
  std::vector<ModelType> types;

  // `config` is the text model's, with its defaults. `model` comes with the sizes that it gives, with equal
  // layers, and with no position encoding.
  void (*describe)(const Field& config, ModelSpec& model);
};

// The experts of a config that gives their width as `size`.
ExpertsSpec read_experts(const Field& config, const Field& top_k, const Field& size);

// They replace the MLP of every decoder_sparse_step-th layer that is not among mlp_only_layers.
void use_experts_where_sparse(const Field& config, const ExpertsSpec& experts, ModelSpec& model);

}  // namespace quire
