// Whether a model fits the machine, known from its config before any weight is downloaded or read.
#pragma once

#include <span>

#include "backend/cuda_loader.h"
#include "checkpoint/model_config.h"
#include "quire/engine.h"

namespace quire {

struct ModelToFit {
  const ModelConfig* config = nullptr;
  ElementType weight_type = ElementType::kFloat32;
};

bool runs_on_cuda(const EngineOptions& options);

// Fails, with those that would do, unless `model` can be split over --tensor-parallel-size GPUs.
void check_ranks(const EngineOptions& options, const ModelConfig& model);

// A draft model takes the first of `gpus`, as many as its own shape allows.
int ranks_for(const ModelConfig& model, int gpus);

// Fails with the sizes, and with the flags that would make the models fit together. The first is the target.
void check_memory_fit(const EngineOptions& options, std::span<const ModelToFit> models);

// The same, on these GPUs rather than the machine's.
void check_gpu_fit(const EngineOptions& options, std::span<const ModelToFit> models, const GpuMemory& memory);

}  // namespace quire
