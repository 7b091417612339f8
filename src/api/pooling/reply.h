// Writes embeddings, ranks, scores and classes. The floats are verbatim JSON, for to_text().
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "api/reply_writer.h"

namespace quire::api::pooling {

using serving::PoolingResults;

struct ReplyOptions {
  bool as_base64 = false;
  std::vector<std::string> labels;
  std::optional<int> top_n;
  std::vector<std::string> documents;  // Empty unless they are to come back.

  ReplyCosts costs() const;
};

// All that a reply is made of.
struct Outcome {
  ReplyOptions options;
  ReplyHeader header;
  std::string fingerprint;
  PoolingResults results;
  Usage usage;
};

Json embeddings_reply(const Outcome& outcome);
Json classify_reply(const Outcome& outcome);
Json score_reply(const Outcome& outcome);
Json rerank_reply(const Outcome& outcome);

}  // namespace quire::api::pooling
