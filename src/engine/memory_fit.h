// Whether a model fits the machine, known from its config before any weight is downloaded or read.
#pragma once

#include <span>

#include "checkpoint/model_config.h"
#include "quire/engine.h"

namespace quire {

struct ModelToFit {
  const ModelConfig* config = nullptr;
  ElementType weight_type = ElementType::kFloat32;
};

bool runs_on_cuda(const EngineOptions& options);

// Fails with the sizes, and with the flags that would make the models fit together.
void check_memory_fit(const EngineOptions& options, std::span<const ModelToFit> models);

}  // namespace quire
