// What one request may cost, where no single field shows it.
#pragma once

#include "api/job.h"
#include "api/limits.h"
#include "api/request_body.h"
#include "text/tokenizer.h"

namespace quire::api {

// How many tokens a prompt may have. Each check throws InvalidRequest, which blames `field`.
struct TokenLimit {
  // Refuses a long text without tokenizing all of it. One that passes may still be a little over.
  void check_text(const Tokenizer& tokenizer, std::string_view text, const std::string& field) const;

  void check_count(std::size_t count, const std::string& field) const;

  std::size_t tokens = kMaxTokenizeTokens;
  bool is_context = false;
};

// Throws InvalidRequest, in the caller's field names, if the engine would refuse the job or it is too large.
void check_job(const Job& job, const EngineInfo& engine);

// Refuses `field` if the text that it asks for is too long for a reply.
void check_reply_text(const Field& field, std::size_t bytes);

// What is held in memory of one reply. How long its choices get shows only as they are made.
struct ReplySize {
  // What a job is sure to echo.
  static ReplySize of_echoes(const Job& job);

  void add(const Delta& delta);

  // Throws InvalidRequest if it is too much for a reply that is not streamed.
  void check() const;

  std::size_t text_bytes = 0;
  std::size_t logprobs = 0;
};

}  // namespace quire::api
