// The typed request for embeddings, scores or classes, and its way to token ids. It needs no engine.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "serving/request.h"
#include "text/input_encoder.h"

namespace quire::serving {

// The tokenizer reads a prompt, and a reranker's query, once for each input.
inline constexpr std::size_t kMaxPoolingTextBytes = 128 << 20;

// Texts that are read alike.
struct PoolingTexts {
  std::vector<Prompt> texts;          // Token ids are taken as they are.
  std::optional<std::string> prompt;  // Unset: the model's default.
  std::optional<int> max_tokens;      // Each text is first cut to so many of its own tokens.
};

struct TextPoolingRequest {
  // With queries, each input gets a score against the only query, or against the one in its own place. A
  // classifier reads the two as a pair, after the queries' prompt. An embedding model gives their cosine.
  PoolingTexts queries;
  PoolingTexts inputs;
  bool add_special_tokens = true;
  InputOptions::Truncation truncation = InputOptions::Truncation::kNone;
  std::optional<int> truncated_tokens;  // The length to cut to, if it is below the context's.
  PoolingRequest params;                // All but the inputs, and what the Origin says.
  std::string field = "input";          // The caller's name for the inputs.
};

// A request that is within every limit, and that the engine will accept.
struct PreparedPooling {
  PoolingRequest request;
  std::size_t embedded_queries = 0;  // They are its first inputs.
};

// Encodes the texts and checks the whole, taking room for the tokens as they are made. Throws InvalidRequest
// in the caller's field names.
PreparedPooling prepare_pooling(TextPoolingRequest request, const InputEncoder& encoder,
                                const EngineInfo& engine, const Origin& origin = {});

}  // namespace quire::serving
