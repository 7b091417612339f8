// No field that would change the output is ignored. The readers take what Quire honours on their route, and
// whatever they have left is looked up among the fields that Quire, OpenAI, Anthropic, vLLM, llama.cpp,
// SGLang, TGI, Ollama and transformers know, or for pooling also Cohere, Jina, Voyage, TEI and
// sentence-transformers. A name that is not there labels the request, or means nothing anywhere.
#pragma once

#include "base/field.h"

namespace quire::api {

// What the reply depends on. Counting a prompt's tokens leaves the fields for sampling alone.
enum class Output { kPrompt, kGeneration, kPooling };

// Call it once `body` has been read.
void refuse_unread(const Field& body, Output output);

}  // namespace quire::api
