#include "api/footprint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/allowance.h"
#include "base/json.h"
#include "grammar/grammar.h"
#include "text/stop_matcher.h"

namespace quire::api {
namespace {

// The tree, a conversation, the template's values, its output, and a vector's spare room.
constexpr std::size_t kCopiesOfBody = 5;

constexpr std::size_t kChoiceBytes = 1024;
constexpr std::size_t kBytesOfChoicesToken = sizeof(Token) + 2;  // With its part of a page's digest.
constexpr std::size_t kMapNodeBytes = 64;
constexpr std::size_t kSamplerEntryBytes = 32;

// A choice gets a sampler and scores its prompt only once it starts.
std::size_t bytes_of_started_choice(const Request& request, std::size_t prompt_tokens) {
  const std::size_t penalized = request.sampling.repetition_penalty == 1 ? 0 : prompt_tokens;
  const std::size_t scored = request.prompt_logprobs ? prompt_tokens : 0;
  return kSamplerEntryBytes * (request.sampling.logit_bias.size() + penalized) +
         scored * (3 * sizeof(ScoredToken) + request.logprobs.value_or(0) * sizeof(Candidate));
}

// The cache has one reference and the job another. With more, it is counted for the request that came first.
std::size_t bytes_of_own_grammar(const OutputConstraints& constraints) {
  return constraints.grammar && constraints.grammar.use_count() <= 2 ? memory_bytes(*constraints.grammar) : 0;
}

}  // namespace

Allowance& Allowance::unlimited() {
  static struct Unlimited final : Allowance {
    void hold(Use, std::size_t) override {}
    void leave_queue() override {}
  } allowance;
  return allowance;
}

std::size_t body_bytes(std::string_view text) {
  return text.size() + kCopiesOfBody * parsed_json_bytes(text);
}

std::size_t json_bytes(const Json& value) {
  if (value.is_string())
    return kJsonValueBytes + kJsonAllocationBytes + value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return kJsonValueBytes;
  std::size_t bytes = kJsonValueBytes + kJsonAllocationBytes;
  for (auto item = value.begin(); item != value.end(); ++item) {
    bytes += json_bytes(*item) + (value.is_object() ? kJsonAllocationBytes + item.key().size() : 0);
  }
  return bytes;
}

std::size_t job_bytes(const Job& job, const EngineInfo& engine) {
  const Request& request = job.request;
  // The job and the engine each have the request.
  std::size_t bytes = 2 * kMapNodeBytes * request.sampling.logit_bias.size();
  std::size_t longest = 0;
  for (const std::vector<Token>& prompt : request.prompts) {
    bytes += sizeof(Token) * (prompt.capacity() + prompt.size());
    bytes += request.n * (kChoiceBytes + kBytesOfChoicesToken * prompt.size());
    longest = std::max(longest, prompt.size());
  }
  const std::size_t started = std::min<std::size_t>(request.prompts.size() * request.n, engine.max_num_seqs);
  bytes += started * bytes_of_started_choice(request, longest);

  for (const std::string& stop : job.stops) bytes += (1 + StopMatcher::kMemoryPerStopByte) * stop.size();
  for (const std::string& echo : job.echoes) bytes += echo.capacity();
  if (job.shape) bytes += job.shape->format.capacity() + bytes_of_own_grammar(job.constraints);
  if (job.syntax) {
    for (const std::string& tool : job.syntax->tools) bytes += 2 * (kMapNodeBytes + tool.size());
  }
  return bytes;
}

}  // namespace quire::api
