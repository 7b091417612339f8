// The "system", "messages" and "tools" of /v1/messages. They are read together, as messages can change the
// tools.
#pragma once

#include "chat/conversation.h"

namespace quire::api::anthropic {

// Returns the last `output_config.effort` among the request's own and its messages'.
Field read_turns(const Field& body, chat::Conversation& conversation);

}  // namespace quire::api::anthropic
