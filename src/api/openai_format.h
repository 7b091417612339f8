// Writes OpenAI's replies.
#pragma once

#include <memory>
#include <string>

#include "api/format.h"
#include "api/request_body.h"
#include "text/tokenizer.h"

namespace quire::api {

// The model that answers. It must outlive the Format.
struct Author {
  std::string model_name;
  std::string fingerprint;
  const Tokenizer* tokenizer = nullptr;
};

// {"token", "logprob", "bytes", "top_logprobs"}
Json logprob_json(const Tokenizer& tokenizer, const ScoredToken& token);

// Both read stream_options from `body`.
std::unique_ptr<Format> completion_format(const Field& body, const Job& job, const Author& author);
std::unique_ptr<Format> chat_completion_format(const Field& body, const Job& job, const Author& author);

}  // namespace quire::api
