#pragma once

#include "api/conversation.h"

namespace quire::api {

// Reads all that goes into the prompt of a chat completion, which /tokenize takes too.
Conversation read_chat(const Field& body);

// An object, without the names that Quire itself gives to a template.
Json read_template_variables(const Field& variables);

// Reads what every conversation may have, in any API's spelling: chat_template_kwargs, the settings for
// reasoning, structured output and add_special_tokens.
void add_extensions(const Field& body, Conversation& conversation);

}  // namespace quire::api
