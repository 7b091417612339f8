#pragma once

#include "api/conversation.h"

namespace quire::api {

// Reads all that goes into the prompt of a chat completion, which /tokenize takes too.
Conversation read_chat(const Field& body);

// An object, without the names that Quire itself gives to a template.
Json read_template_variables(const Field& variables);

// Reads vLLM's chat_template_kwargs and forms of structured output, which every conversation may have.
void add_extensions(const Field& body, Conversation& conversation);

}  // namespace quire::api
