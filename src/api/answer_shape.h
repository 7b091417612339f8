#pragma once

#include <optional>

#include "api/conversation.h"
#include "api/dialect.h"
#include "api/job.h"

namespace quire::api {

// All that the model may write in a conversation: its thought, and then calls or text. Nothing if it is free.
// AnswerParser reads each such answer as it is meant here.
std::optional<Shape> answer_shape(const Conversation& conversation, const Dialect& dialect,
                                  Thinking thinking);

}  // namespace quire::api
