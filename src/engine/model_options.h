// What EngineOptions mean for a model and its backend, with what is left unset chosen to suit the device.
#pragma once

#include "model/build.h"
#include "quire/engine.h"

namespace quire {

inline constexpr int kDefaultPageTokens = 32;

// Fails, naming the flag, if one is out of its range.
void check_options(const EngineOptions& options);

bool runs_on_cuda(const EngineOptions& options);

// What the option makes of a plain matrix, if anything.
std::optional<Scheme> scheme_of(Quantization quantization);

// The option, or kNone if it only names what the model's weights are. Fails if it disagrees with them, since
// no weight is rounded twice.
Quantization quantization_to_apply(const EngineOptions& options, const std::filesystem::path& model,
                                   const Weights& weights);

CacheFormat format_of(KvCacheDType dtype);
Precision precision_for(const EngineOptions& options, ElementType checkpoint_type, bool is_encoder = false);

// The longest sequence that the options and the model allow. The KV cache may hold less.
int context_for(const EngineOptions& options, const ModelSpec& model);

// `options.lora_modules` are folders by now.
AdapterSlots adapter_slots_for(const EngineOptions& options, const ModelSpec& model);

BackendOptions backend_options_for(const EngineOptions& options, int max_context, bool is_encoder = false);

// See SchedulerLimits.
int chunk_beside_decodes_for(const EngineOptions& options);

}  // namespace quire
