// Reads the bodies of OpenAI's embeddings, of Cohere's, Jina's and vLLM's rerank, and of vLLM's score and
// classify. Each function is given the model's prompts and sizes.
#pragma once

#include "api/pooling/reply.h"
#include "base/field.h"
#include "serving/pooling_request.h"

namespace quire::api::pooling {

struct WireRequest {
  serving::TextPoolingRequest request;
  ReplyOptions reply;
};

WireRequest read_embeddings(const Field& body, const InputEncoder& encoder, const EngineInfo& engine);
WireRequest read_classify(const Field& body, const InputEncoder& encoder, const EngineInfo& engine);
WireRequest read_score(const Field& body, const InputEncoder& encoder, const EngineInfo& engine);
WireRequest read_rerank(const Field& body, const InputEncoder& encoder, const EngineInfo& engine);

// The same, but documents come back only if the request asks, as in Cohere's second version.
WireRequest read_rerank_v2(const Field& body, const InputEncoder& encoder, const EngineInfo& engine);

}  // namespace quire::api::pooling
