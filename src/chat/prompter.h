#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "chat/conversation.h"
#include "chat/parsers/output.h"
#include "chat/template_traits.h"
#include "text/prompt_encoder.h"

namespace quire::chat {

struct PrompterOptions {
  ToolCallFormat tool_call_format = ToolCallFormat::kAuto;
  ReasoningFormat reasoning = ReasoningFormat::kAuto;
  Json default_variables = Json::object();  // For the template, where a conversation has none or null.
};

// A conversation's prompt, with what its output must follow and how that is read.
struct ChatPrompt {
  std::vector<Token> tokens;
  std::optional<grammar::Constraint> constraint;
  std::shared_ptr<const ThinkingBudget> thinking_budget;  // Null if there is no limit on reasoning.
  OutputSyntax syntax;
};

// Puts conversations to one model, whatever its chat template can take of tools and system messages. Any
// number of threads may share one.
class Prompter {
 public:
  // `refuse` words what is wrong with a conversation.
  Prompter(PromptEncoder encoder, PrompterOptions options, Refuse refuse);

  ChatPrompt prepare(const Conversation& conversation, const TokenLimit& limit) const;

  // The same tokens, without the work and the checks that only generation needs.
  std::vector<Token> encode(const Conversation& conversation, const TokenLimit& limit) const;

  const PromptEncoder& encoder() const { return encoder_; }
  const Tokenizer& tokenizer() const { return encoder_.tokenizer(); }
  const TemplateTraits& traits() const { return traits_; }
  const Json& default_variables() const { return default_variables_; }

 private:
  Field request() const { return {Json(), refuse_}; }  // It has no value, and names the fields to refuse.
  PromptEncoder::Chat write_prompt(const Conversation& conversation, const TokenLimit& limit) const;
  ToolPlace find_tool_place(const Conversation& conversation, Json tools, const Json& variables) const;
  Json variables_of(const Conversation& conversation) const;
  std::shared_ptr<const ThinkingBudget> thinking_budget(const Conversation& conversation,
                                                        Reasoning reasoning) const;

  PromptEncoder encoder_;
  TemplateTraits traits_;
  Json default_variables_;
  Refuse refuse_;
};

}  // namespace quire::chat
