#include "api/job_limits.h"

#include <fmt/format.h>

#include <algorithm>

#include "engine/request_checks.h"
#include "text/utf8.h"

namespace quire::api {
namespace {

// A text of up to this size is tokenized in a moment, and then its refusal can give the exact count.
constexpr std::size_t kUncheckedBytes = 1 << 20;

// A longer one is counted in pieces. A cut adds a few tokens, or a few dozen if it is inside a special one.
constexpr std::size_t kPieceBytes = 1 << 16;
constexpr std::size_t kMostTokensOfACut = 128;

[[noreturn]] void refuse_tokens(const TokenLimit& limit, const std::string& count, const std::string& field) {
  if (!limit.is_context) {
    throw InvalidRequest(field,
                         fmt::format("'{}' has {} tokens, and the limit is {}.", field, count, limit.tokens));
  }
  refuse_long_prompt(static_cast<int>(limit.tokens), count, field);
}

void check_product(const char* field, std::string_view factors, std::size_t product, std::size_t limit) {
  if (product <= limit) return;
  throw InvalidRequest(
      field, fmt::format("{} is {}, and the limit is {}: split the request.", factors, product, limit));
}

// Each choice has its own copy of its prompt and of the biases.
void check_products(const Job& job) {
  const Request& request = job.request;
  std::size_t tokens = 0;
  for (const std::vector<Token>& prompt : request.prompts) tokens += prompt.size() * request.n;
  check_product("n", "The number of input tokens times 'n'", tokens, kMaxTokensOfChoices);
  check_product("logit_bias", "The size of 'logit_bias' times the number of choices",
                request.sampling.logit_bias.size() * request.prompts.size() * request.n, kMaxBiasesOfChoices);
  check_product("echo", "The number of logprobs that 'echo' asks for", ReplySize::of_echoes(job).logprobs,
                kMaxReplyLogprobs);
}

}  // namespace

void TokenLimit::check_text(const Tokenizer& tokenizer, std::string_view text,
                            const std::string& field) const {
  if (text.size() <= kUncheckedBytes) return;
  for (std::size_t least = 0; least + text.size() > tokens;) {
    std::size_t size = std::min(text.size(), kPieceBytes);
    while (size < text.size() && is_continuation(text[size])) ++size;
    const std::size_t count = tokenizer.encode(text.substr(0, size), /*add_special_tokens=*/false).size();
    least += count - std::min(count, kMostTokensOfACut);
    if (least > tokens) refuse_tokens(*this, fmt::format("at least {}", least), field);
    text.remove_prefix(size);
  }
}

void TokenLimit::check_count(std::size_t count, const std::string& field) const {
  if (count > tokens) refuse_tokens(*this, std::to_string(count), field);
}

void check_job(const Job& job, const EngineInfo& engine) {
  try {
    check_request(job.request, job.constraints, engine);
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
  check_products(job);
}

void check_reply_text(const Field& field, std::size_t bytes) {
  if (bytes > kMaxReplyTextBytes)
    field.refuse("asks for more than the limit of {} MiB of text", kMaxReplyTextBytes >> 20);
}

ReplySize ReplySize::of_echoes(const Job& job) {
  const Request& request = job.request;
  ReplySize size;
  for (const std::string& echo : job.echoes) size.text_bytes += echo.size() * request.n;
  if (!request.prompt_logprobs) return size;
  for (const std::vector<Token>& prompt : request.prompts)
    size.logprobs += prompt.size() * request.n * (1 + request.logprobs.value_or(0));
  return size;
}

void ReplySize::add(const Delta& delta) {
  text_bytes += delta.text.size();
  for (const Part& part : delta.parts) text_bytes += part.text.size();
  for (const PlacedToken& placed : delta.tokens) logprobs += 1 + placed.token.top.size();
}

void ReplySize::check() const {
  if (text_bytes <= kMaxReplyTextBytes && logprobs <= kMaxReplyLogprobs) return;
  throw InvalidRequest("stream",
                       fmt::format("The reply has grown past the limit of {} MiB of text or {} logprobs: "
                                   "split the request, or over HTTP set 'stream'.",
                                   kMaxReplyTextBytes >> 20, kMaxReplyLogprobs));
}

}  // namespace quire::api
