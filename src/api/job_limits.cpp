#include "api/job_limits.h"

#include <fmt/format.h>

#include "api/limits.h"
#include "engine/job.h"

namespace quire::api {
namespace {

void check_product(const char* field, std::string_view factors, std::size_t product, std::size_t limit) {
  if (product <= limit) return;
  throw InvalidRequest(
      field, fmt::format("{} is {}, and the limit is {}: split the request.", factors, product, limit));
}

// Each choice has its own copy of its prompt and of the biases.
void check_products(const Request& request) {
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) tokens += prompt.size() * request.n;
  check_product("n", "The number of input tokens times 'n'", tokens, kMaxTokensOfChoices);
  check_product("logit_bias", "The size of 'logit_bias' times the number of choices",
                request.sampling.logit_bias.size() * request.prompts.size() * request.n, kMaxBiasesOfChoices);
  if (!request.prompt_logprobs) return;
  check_product("echo", "The number of logprobs that 'echo' asks for",
                tokens * (1 + request.logprobs.value_or(0)), kMaxReplyLogprobs);
}

}  // namespace

void check_job(const Job& job, const EngineInfo& engine) {
  try {
    check_request(job.request, engine);
  } catch (const InvalidRequest& error) {
    const auto name = job.field_names.find(error.field());
    if (name == job.field_names.end()) throw;
    std::string message = error.what();
    // "The prompt has 9 tokens" is prose, and stays.
    const std::size_t start = message.find(error.field());
    if (start != std::string::npos && !message.substr(0, start).ends_with("The ")) {
      message.replace(start, error.field().size(), name->second);
    }
    throw InvalidRequest(name->second, message, error.code());
  }
  check_products(job.request);
}

void ReplySize::add(const Delta& delta) {
  text_bytes_ += delta.text.size();
  for (const Part& part : delta.parts) text_bytes_ += part.text.size();
  for (const PlacedToken& placed : delta.tokens) logprobs_ += 1 + placed.token.top.size();
  if (text_bytes_ <= kMaxReplyTextBytes && logprobs_ <= kMaxReplyLogprobs) return;
  throw InvalidRequest("stream",
                       fmt::format("The reply has grown past the limit of {} MiB of text or {} logprobs: "
                                   "set 'stream', or split the request.",
                                   kMaxReplyTextBytes >> 20, kMaxReplyLogprobs));
}

}  // namespace quire::api
