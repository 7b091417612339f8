// How large a loaded model's cache is, and what context that allows.
#pragma once

#include <cstdint>

#include "engine/loaded_model.h"

namespace quire {

// Of both models. A draft model's cache and recurrent state come on top of the CPU's modest default, and out
// of what is left on a GPU.
MemoryUse memory_of(const LoadedModel& model, bool on_cuda);

// Divides `bytes` into pages and slots of recurrent state, and completes the model's info.
void allocate_cache(const EngineOptions& options, LoadedModel& model, const MemoryUse& memory,
                    std::int64_t bytes);

void log_cache(const EngineOptions& options, const LoadedModel& model, const MemoryUse& memory);

}  // namespace quire
