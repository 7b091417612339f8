#pragma once

#include <optional>
#include <vector>

#include "chat/formats/formats.h"
#include "chat/think_tags.h"
#include "sampling/thinking_budget.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire::chat {

// What a template must have as `tools` when it is not to list any. transformers gives it none.
enum class NoTools { kNone, kEmptyList, kListedAnyway };

// What a model and its chat template make of tools, reasoning and system messages.
struct TemplateTraits {
  const CallFormat* calls = &hermes_calls();
  const ThinkTags* tags = &kThinkTags;
  bool parses_reasoning = false;                  // Replies have the reasoning apart from the text.
  std::optional<ThinkingBudget> thinking_budget;  // If the model reasons. It refers to the tokenizer.
  grammar::SpecialTexts special_markers;          // The markers of any format that are special tokens.

  // What the template can write. Quire puts the rest into the messages' text.
  bool system_message = true;       // As the first.
  bool system_beside_tools = true;  // The same, when it lists tools.
  bool late_system_message = true;
  bool repeated_roles = true;        // Two of the user's messages in a row, or of the assistant's.
  bool user_after_result = true;     // A user's message straight after a tool's.
  bool tools = false;                // The list of tools.
  bool tools_in_message = false;     // It takes that as a text in the system message's `tools`.
  bool calls_beside_tools = false;   // Earlier calls and their results.
  bool calls_without_tools = false;  // The same, when the request has no tools.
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
