#pragma once

#include <vector>

#include "base/sha256.h"
#include "engine/channel.h"
#include "engine/output_constraints.h"
#include "engine/pooling.h"
#include "quire/engine.h"
#include "sampling/sampler.h"

namespace quire {

// What the choices of a request share.
struct AcceptedRequest {
  // `checked` has passed check_request.
  AcceptedRequest(Request checked, OutputConstraints output_constraints, const EngineInfo& engine,
                  Channel::Flag cancellations, RequestWatcher* watcher);

  // Choices with the same number get the same Gumbel noise.
  int sample_of(int choice) const { return has_own_seed ? choice % request.n : choice; }

  Request request;  // Its sampling parameters have moved to `sampling`.
  OutputConstraints constraints;
  std::optional<Pooling> pooling;
  bool has_own_seed;
  SamplerParams sampling;
  std::vector<Token> end_tokens;  // The EOS and stop tokens that end a choice, ascending.
  int vocab_size;
  Digest salt;
  Channel channel;
  std::atomic<bool> has_slow_masks = false;  // See MaskWorkers.
};

}  // namespace quire
