#include "engine/accepted_request.h"

#include <algorithm>
#include <random>
#include <utility>

#include "engine/request_checks.h"

namespace quire {
namespace {

std::vector<std::uint64_t> seeds_of(const Request& request) {
  std::vector<std::uint64_t> seeds(request.prompts.size(), request.sampling.seed.value_or(0));
  if (request.sampling.seed) return seeds;
  if (request.default_seed) {
    for (int prompt = 0; prompt < std::ssize(seeds); ++prompt)
      seeds[prompt] = seed_from_sample(*request.default_seed, prompt * request.n);
    return seeds;
  }
  std::random_device entropy;
  std::uint64_t state = std::uniform_int_distribution<std::uint64_t>()(entropy);
  for (std::uint64_t& seed : seeds) seed = mix_bits(++state) % kDrawnSeeds;
  return seeds;
}

std::optional<TokenFilter> take_filter(SamplingParams& params, int vocab_size) {
  if (params.allowed_token_ids.empty() && params.bad_words_token_ids.empty()) return std::nullopt;
  return TokenFilter(std::exchange(params.allowed_token_ids, {}), std::move(params.bad_words_token_ids),
                     vocab_size);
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
          .top_p = params.top_p};
}

// The adapter's part has a fixed length, so no cache_salt can stand in for it.
Digest salt_of(const Request& request, const NamedAdapter* adapter) {
  const AdapterId id = adapter ? adapter->id : kBaseModel;
  return Sha256().add(std::as_bytes(std::span(&id, 1))).add(request.cache_salt).finish();
}

}  // namespace

AcceptedRequest::AcceptedRequest(Request checked, OutputConstraints output_constraints,
                                 std::shared_ptr<const NamedAdapter> own_adapter, const EngineInfo& engine,
                                 Channel::Flag cancellations, RequestWatcher* watcher)
    : request(std::move(checked)),
      constraints(std::move(output_constraints)),
      adapter(std::move(own_adapter)),
      seeds(seeds_of(request)),
      sampling(take_sampler_params(request)),
      filter(take_filter(request.sampling, engine.vocab_size)),
      processes_logprobs(engine.logprobs_mode == LogprobsMode::kProcessed),
      end_tokens(request.stop_token_ids),
      vocab_size(engine.vocab_size),
      salt(salt_of(request, adapter.get())),
      channel(static_cast<int>(request.prompts.size()) * request.n, std::move(cancellations), watcher) {
  if (!request.ignore_eos)
    end_tokens.insert(end_tokens.end(), engine.end_tokens.begin(), engine.end_tokens.end());
  std::ranges::sort(end_tokens);
  end_tokens.erase(std::ranges::unique(end_tokens).begin(), end_tokens.end());
}

}  // namespace quire
