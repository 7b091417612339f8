#pragma once

#include <memory>

#include "backend/backend.h"
#include "model/llama.h"
#include "quire/engine.h"
#include "scheduler/draft_policy.h"

namespace quire {

// A model on its device with the KV cache allocated, and what was chosen for the options left unset.
struct LoadedModel {
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Llama> executor;
  BackendSpec spec;
  int pages = 0;   // That sequences can hold. With a window, a page of zeros follows them.
  int window = 0;  // The most tokens that any layer of either model sees, or 0 if one sees all.
  int drawable_tokens = 0;
  int chunk_beside_decodes = 0;  // See SchedulerLimits.
  EngineInfo info;

  int most_drafts = 0;  // For one sequence in one step.
  StepCosts step_costs;
  struct {
    std::unique_ptr<Backend> backend;  // With a cache of as many pages.
    std::unique_ptr<Llama> executor;
  } draft;  // Null without a draft model.

  // Of both models' caches, on the first device.
  std::int64_t page_bytes() const {
    return backend->page_bytes() + (draft.backend ? draft.backend->page_bytes() : 0);
  }
};

// Logs what it chose. Fails, naming the option, if one is out of range or does not fit.
LoadedModel load_model(EngineOptions options);

}  // namespace quire
