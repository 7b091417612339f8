// The chat formats of Llama 2 and Baichuan, whose makers published them as Python code and not as templates.
// That code encodes piece by piece and joins the ids. No text gives the same ids with every tokenizer, as
// they disagree on the space after a special token, so these formats make tokens too.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire {

struct ChatMessage {
  std::string role;  // "system", "user" or "assistant".
  std::string content;
};

// Takes at least one message. Throws std::runtime_error if the format has no place for one of them.
using BuiltinChat = std::function<std::vector<Token>(std::span<const ChatMessage>, ChatOptions)>;

// For a checkpoint without a chat template: the format that its files point to, which is logged, or an empty
// function. `tokenizer` must outlive it. With `quotes`, a message cannot spell a control token.
BuiltinChat find_builtin_chat(const std::filesystem::path& model, const Tokenizer& tokenizer,
                              bool quotes = true);

}  // namespace quire
