#pragma once

#include "api/conversation.h"
#include "api/dialect.h"

namespace quire::api {

// Who lists the tools: the template, or Quire in the text of a message.
enum class ToolPlace { kTemplate, kSystemMessage, kFirstUserMessage, kLastUserMessage };

// Quire writes these around a tool's result, if the template cannot.
inline constexpr std::string_view kResultOpener = "<tool_response>";
inline constexpr std::string_view kResultCloser = "</tool_response>";

// The places that may do, the best first.
std::vector<ToolPlace> tool_places(const Dialect& dialect);

struct TemplateInput {
  Json messages;
  Json variables;
};

// Puts a conversation as the model's template can take it, so that no system message, tool, call or result is
// dropped. What Quire itself writes into a message is marked as unquoted_text().
TemplateInput template_input(const Conversation& conversation, const Dialect& dialect, ToolPlace place);

}  // namespace quire::api
