// Earlier calls in a prompt.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "chat/conversation.h"

namespace quire::chat {

// Calls are `first`, the calls with `separator` between them, and `last`. One call is `head`, the tool's
// name, `middle`, the arguments and `tail`.
struct CallLayout {
  std::string_view first, head, middle, tail, separator, last;
};

// Names and values stay quoted, and the syntax is unquoted_text(). `arguments` is null for JSON.
std::string write_calls(std::span<const ToolCall> calls, std::string_view opener, const CallLayout& layout,
                        const grammar::ObjectSyntax* arguments);

// Templates know a message's reasoning by one of these.
inline constexpr std::array kReasoningKeys = {"reasoning_content", "reasoning", "thinking"};

// If the message has calls. For templates that have no other place for what the model said before them.
void move_text_into_reasoning(Json& message);

// With Python's spaces, as models have seen it in training.
std::string spaced_json(const Json& value);

}  // namespace quire::chat
