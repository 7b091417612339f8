#include "engine/accepted_request.h"

#include <algorithm>
#include <random>

namespace quire {
namespace {

std::uint64_t seed_of(const Request& request) {
  if (request.sampling.seed) return *request.sampling.seed;
  if (request.default_seed) return *request.default_seed;
  std::random_device entropy;
  return std::uniform_int_distribution<std::uint64_t>()(entropy);
}

SamplerParams take_sampler_params(Request& request) {
  SamplingParams& params = request.sampling;
  return {.logit_bias = std::move(params.logit_bias),
          .repetition_penalty = params.repetition_penalty,
          .frequency_penalty = params.frequency_penalty,
          .presence_penalty = params.presence_penalty,
          .temperature = params.temperature,
          .min_p = params.min_p,
          .top_k = params.top_k,
          .top_p = params.top_p,
          .seed = seed_of(request)};
}

}  // namespace

AcceptedRequest::AcceptedRequest(Request checked, OutputConstraints output_constraints,
                                 const EngineInfo& engine, Channel::Flag cancellations,
                                 RequestWatcher* watcher)
    : request(std::move(checked)),
      constraints(std::move(output_constraints)),
      has_own_seed(request.sampling.seed.has_value()),
      sampling(take_sampler_params(request)),
      end_tokens(request.stop_token_ids),
      vocab_size(engine.vocab_size),
      salt(Sha256().add(request.cache_salt).finish()),
      channel(static_cast<int>(request.prompts.size()) * request.n, std::move(cancellations), watcher) {
  if (!request.ignore_eos)
    end_tokens.insert(end_tokens.end(), engine.end_tokens.begin(), engine.end_tokens.end());
  std::ranges::sort(end_tokens);
  end_tokens.erase(std::ranges::unique(end_tokens).begin(), end_tokens.end());
}

}  // namespace quire
