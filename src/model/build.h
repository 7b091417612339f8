// The one executor: it turns any ModelSpec into the Program for one device.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/weights.h"
#include "model/adapter_targets.h"
#include "model/spec.h"

namespace quire {

struct Precision {
  ElementType dtype = ElementType::kFloat32;  // See Program.
  std::optional<Scheme> weights;              // For matrices that the checkpoint has not quantized.
  bool rounds_weights = false;  // Plain matrices take `dtype`, as on CUDA, and not the checkpoint's type.
  CacheFormat cache = CacheFormat::kPlain;
  bool rounds_activations = true;  // See Program.
};

// Room for adapters on the device.
struct AdapterSlots {
  int count = 0;  // With none, or for an encoder, the program has no Lora op.
  int max_rank = 0;
};

struct BuildOptions {
  Precision precision;
  int page_tokens = 0;
  std::vector<int> cache_windows{0};  // From choose_cache_windows.
  std::optional<int> vocab_size;      // For a draft model whose vocabulary is padded unlike its target's.
  Shard shard;                        // The model must allow so many ranks.
  int context = 0;                    // It chooses LongRoPE's frequencies.
  int held_tokens = 0;                // See CacheDecl.
  AdapterSlots adapters;
};

struct BuiltModel {
  Program program;
  AdapterTargets adapter_targets;

  // Each reads a few tensors and writes the weights that come from them. They write whole weights, and so are
  // the same for every shard.
  std::vector<std::function<void(Weights&, WeightSink&)>> loaders;

  void load(Weights& weights, WeightSink& sink) const {
    for (const auto& loader : loaders) loader(weights, sink);
  }
};

// It asks `weights` for names and types, and reads no tensor.
BuiltModel build(const ModelSpec& model, const Weights& weights, const BuildOptions& options);

}  // namespace quire
