// The "tools" and "tool_choice" of /v1/responses. Templates know no namespaces, so the model sees a
// function's namespace as a part of its name.
#pragma once

#include <string>

#include "api/responses/reply.h"
#include "chat/conversation.h"

namespace quire::api::responses {

// Refuses tools that are not functions.
NamespacedTools read_tools(const Field& body, chat::Conversation& conversation);

// Of a tool call, or of a choice among the tools.
std::string read_full_name(const Field& reference);

}  // namespace quire::api::responses
