#pragma once

#include <vector>

#include "base/sha256.h"
#include "engine/adapter_registry.h"
#include "engine/channel.h"
#include "engine/output_constraints.h"
#include "engine/pooling.h"
#include "quire/engine.h"
#include "sampling/sampler.h"
#include "sampling/token_filter.h"

namespace quire {

// What the choices of a request share.
struct AcceptedRequest {
  // `checked` has passed check_request.
  AcceptedRequest(Request checked, OutputConstraints output_constraints,
                  std::shared_ptr<const NamedAdapter> own_adapter, const EngineInfo& engine,
                  Channel::Flag cancellations, RequestWatcher* watcher);

  // Choices that agree in both get the same Gumbel noise.
  std::uint64_t seed_of(int choice) const { return seeds[choice / request.n]; }
  int sample_of(int choice) const { return choice % request.n; }

  Request request;  // Its sampling parameters have moved to `sampling` and `filter`.
  OutputConstraints constraints;
  std::shared_ptr<const NamedAdapter> adapter;  // Or null.
  std::optional<Pooling> pooling;
  std::vector<std::uint64_t> seeds;  // One for each prompt.
  SamplerParams sampling;
  std::optional<TokenFilter> filter;
  bool processes_logprobs;
  std::vector<Token> end_tokens;  // The EOS and stop tokens that end a choice, ascending.
  int vocab_size;
  Digest salt;
  Channel channel;
  std::optional<int> weights_version;        // Of its last step, once it has begun. For the engine's thread.
  std::atomic<bool> has_slow_masks = false;  // See MaskWorkers.
};

}  // namespace quire
