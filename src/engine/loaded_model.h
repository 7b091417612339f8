#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "backend/turns.h"
#include "cache/cache_layout.h"
#include "engine/adapter_registry.h"
#include "model/spec.h"
#include "quire/engine.h"
#include "scheduler/draft_policy.h"

namespace quire {

// A model on its device with the KV cache allocated, and what was chosen for the options left unset.
struct LoadedModel {
  // How it was made, so that other weights can be loaded alike.
  struct Recipe {
    std::filesystem::path folder;
    EngineOptions options;
    BuildOptions layout;
    Program program;  // The first rank's.
  };

  Recipe recipe;
  ModelSpec spec;
  std::unique_ptr<Seat> seat;  // If it shares the CPU with other models.
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Backend> draft;  // With a cache of as many pages and slots. Null without a draft model.
  std::unique_ptr<AdapterRegistry> adapters;
  BackendOptions options;
  int step_tokens = 0;  // As many as a step has rows, unless one of an encoder's inputs may have more.
  bool caches_prefixes = false;
  bool may_run_ahead = false;  // Its steps return at once, and no profiler times them.

  // For each cache group, of both models. If any is not 0, a page of zeros follows info.kv_cache_pages.
  std::vector<int> cache_windows;
  bool has_state = false;  // Recurrent state.
  bool draft_has_state = false;
  int state_slots = 0;  // 0 if neither has any.
  int drawable_tokens = 0;
  int chunk_beside_decodes = 0;  // See SchedulerLimits.
  int most_drafts = 0;           // For one sequence in one step.
  StepCosts step_costs;
  std::string weights_fingerprint;  // At the start, and without any adapter.
  EngineInfo info;

  CacheLayout cache_layout() const { return {cache_windows, info.block_size, options.max_step_rows}; }
};

// Downloads the models if needed, and logs what it chose. Fails, naming the option, if one is out of range or
// does not fit. The models share the machine: those on the CPU take turns on the first one's `threads`, and
// those on CUDA share its `gpu_memory_utilization`. Messages tell several apart by `names`, or else by
// `model`.
std::vector<LoadedModel> load_models(std::vector<EngineOptions> options,
                                     const std::vector<std::string>& names = {});

LoadedModel load_model(EngineOptions options);

}  // namespace quire
