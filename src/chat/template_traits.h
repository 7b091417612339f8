#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "chat/parsers/tool_call_syntax.h"
#include "sampling/thinking_budget.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire::chat {

// Whether the text between <think> and </think> is reasoning. kAuto asks the template.
enum class ReasoningFormat { kAuto, kThink, kNone };

// What a template must have as `tools` when it is not to list any. transformers gives it none.
enum class NoTools { kNone, kEmptyList, kListedAnyway };

// What a model and its chat template make of tools, reasoning and system messages.
struct TemplateTraits {
  const ToolCallSyntax* calls = &kHermesCalls;
  bool parses_reasoning = false;                      // Replies have the reasoning apart from the text.
  std::optional<ThinkingBudget> think_tags;           // If the model has them. It refers to the tokenizer.
  std::map<std::string_view, Token> special_markers;  // The markers that are special tokens.

  // What the template can write. Quire puts the rest into the messages' text.
  bool system_message = true;       // As the first.
  bool system_beside_tools = true;  // The same, when it lists tools.
  bool late_system_message = true;
  bool tools = false;                // The list of tools, earlier calls and their results.
  bool calls_without_tools = false;  // Earlier calls, when the request has no tools.
  bool parallel_calls = false;       // Several calls in one message.
  NoTools no_tools = NoTools::kNone;
};

// Finds out by rendering small conversations. A format other than kAuto is taken on trust.
TemplateTraits detect_traits(const std::optional<ChatTemplate>& chat_template, const Tokenizer& tokenizer,
                             ToolCallFormat calls, ReasoningFormat reasoning);

// Who lists the tools: the template, or Quire in the text of a message.
enum class ToolPlace { kTemplate, kSystemMessage, kFirstUserMessage, kLastUserMessage };

// The places that may do, the best first.
std::vector<ToolPlace> tool_places(const TemplateTraits& traits);

}  // namespace quire::chat
