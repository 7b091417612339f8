#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "api/conversation.h"
#include "api/dialect.h"
#include "api/job_limits.h"
#include "text/builtin_chat.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire::api {

// Makes the tokens of a request's text or conversation, for generation and for /tokenize alike.
struct Prompter {
  // Reads add_special_tokens from `body`.
  std::vector<Token> encode_text(const Field& text, const Field& body, TokenLimit limit) const;

  std::vector<Token> encode(const Conversation& conversation, TokenLimit limit) const;

  // Gives `job` its prompt, the answer's shape, and the syntax by which the answer is read.
  void prepare(const Conversation& conversation, Job& job) const;

  std::unique_ptr<Tokenizer> tokenizer;
  std::filesystem::path tokenizer_folder;
  std::optional<ChatTemplate> chat_template;
  BuiltinChat builtin_chat;  // Stands in for a template, if it is not empty.
  Dialect dialect;
  Json default_variables = Json::object();  // For the template, where a conversation has none or null.
  TokenLimit context;                       // Of the prompts for generation.
  ControlTokens control_tokens;             // Those that only the template may spell.
  bool quotes_messages = true;              // Otherwise there are none.
};

}  // namespace quire::api
