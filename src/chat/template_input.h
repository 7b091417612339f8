// Writes a conversation as the JSON that chat templates read.
#pragma once

#include <span>

#include "chat/conversation.h"
#include "chat/template_traits.h"

namespace quire::chat {

// As transformers gives them to a template: OpenAI's lists, but with a tool call's arguments as an object.
Json template_messages(std::span<const Message> messages);
Json template_tools(std::span<const Tool> tools);

struct TemplateInput {
  Json messages;
  Json variables;
};

// Rearranges the messages to what this template can take, so that no system message, tool, call or result is
// dropped. What Quire itself writes into a message is marked as unquoted_text(). `tools` and `variables`
// stand for the conversation's own.
TemplateInput template_input(const Conversation& conversation, const Json& tools, Json variables,
                             const TemplateTraits& traits, ToolPlace place);

}  // namespace quire::chat
