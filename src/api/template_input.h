#pragma once

#include "api/conversation.h"
#include "api/dialect.h"

namespace quire::api {

struct TemplateInput {
  Json messages;
  Json variables;
};

// Puts a conversation as the model's template can take it, so that no tool, call or result is dropped.
TemplateInput template_input(const Conversation& conversation, const Dialect& dialect);

}  // namespace quire::api
