// Whether a model fits the machine, known from its config before any weight is downloaded or read.
#pragma once

#include <span>

#include "backend/cuda_loader.h"
#include "checkpoint/weights.h"
#include "model/build.h"
#include "quire/engine.h"

namespace quire {

struct ModelToFit {
  const ModelSpec* spec = nullptr;
  const Weights* weights = nullptr;  // For their names and types. Dummy ones will do.
  AdapterSlots adapters;
};

// Fails, with those that would do, unless `model` can be split over --tensor-parallel-size GPUs.
void check_ranks(const EngineOptions& options, const ModelSpec& model);

// A draft model takes the first of `gpus`, as many as its own shape allows.
int ranks_for(const ModelSpec& model, int gpus);

// What their weights take on the fullest device.
std::int64_t weight_demand(const EngineOptions& options, std::span<const ModelToFit> models);

// Fails with the sizes, and with the flags that would make the models fit together. The first is the target.
void check_memory_fit(const EngineOptions& options, std::span<const ModelToFit> models);

// The same, on these GPUs rather than the machine's.
void check_gpu_fit(const EngineOptions& options, std::span<const ModelToFit> models, const GpuMemory& memory);

}  // namespace quire
