// The "tools" and "tool_choice" of /v1/responses. Templates know only functions and no namespaces, so the
// model sees each tool that the client runs as a function, with its namespace as a part of its name.
#pragma once

#include <string>
#include <vector>

#include "api/responses/reply.h"
#include "chat/conversation.h"

namespace quire::api::responses {

// What the model calls a tool_search tool.
inline constexpr const char* kToolSearchName = "tool_search";

// Refuses the tools that a server would have to run. `list` may be absent.
std::vector<chat::Tool> read_tools(const Field& list, ToolIdentities& identities);

void read_tool_choice(const Field& choice, chat::Conversation& conversation);

// Of a tool call, or of a choice among the tools.
std::string read_full_name(const Field& reference);

}  // namespace quire::api::responses
