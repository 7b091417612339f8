#pragma once

#include "api/conversation.h"

namespace quire::api {

// Reads all that goes into the prompt of a chat completion, which /tokenize takes too.
Conversation read_chat(const Field& body);

}  // namespace quire::api
