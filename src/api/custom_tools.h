// OpenAI's custom tools take a text in place of JSON. Templates know only functions, so the model sees one as
// a function whose one argument is that text.
#pragma once

#include <string>

#include "chat/conversation.h"

namespace quire::api {

// Reads name, description and format, as chat or as the Responses API nests it. A regex is enforced. A Lark
// grammar is only shown to the model, since it describes the text before JSON's escapes.
chat::Tool read_custom_tool(const Field& tool);

// From a call's text to the function's arguments, and back. Arguments that hold no text are taken for it.
Json custom_arguments(const Field& input);
std::string custom_input(const std::string& arguments);

}  // namespace quire::api
