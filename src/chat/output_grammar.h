#pragma once

#include <optional>

#include "chat/conversation.h"
#include "chat/parsers/output.h"
#include "chat/template_traits.h"

namespace quire::chat {

// All that the model may write in a conversation: its reasoning, and then tool calls or text. Nothing if it
// is unconstrained. OutputParser reads each such output as it is meant here.
std::optional<grammar::Constraint> output_grammar(const Conversation& conversation,
                                                  const TemplateTraits& traits, Reasoning reasoning);

}  // namespace quire::chat
