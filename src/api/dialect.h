#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "api/call_syntax.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire::api {

// What a model and its template make of tools and thinking.
struct Dialect {
  const CallSyntax* calls = &kHermesCalls;
  bool thinks = false;
  std::map<std::string_view, Token> special_markers;  // The markers that are special tokens.

  // What the template can write. Quire puts the rest into the messages' text.
  bool system_message = true;
  bool tools = false;                // The list of tools, earlier calls and their results.
  bool calls_without_tools = false;  // Earlier calls, when the request has no tools.
  bool parallel_calls = false;       // Several calls in one message.
};

// Finds out by rendering small conversations. A format other than kAuto is taken on trust.
Dialect detect_dialect(const std::optional<ChatTemplate>& chat_template, const Tokenizer& tokenizer,
                       CallFormat calls, ReasoningFormat reasoning);

}  // namespace quire::api
