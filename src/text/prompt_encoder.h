#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "text/builtin_chat.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace quire {

// Quire writes these around a tool's result, if the template cannot. So no message may spell them either.
inline constexpr std::string_view kResultOpener = "<tool_response>";
inline constexpr std::string_view kResultCloser = "</tool_response>";

// How many tokens a prompt may have. A long text that is far over it is not tokenized to its end.
struct TokenLimit {
  std::size_t tokens = std::numeric_limits<std::size_t>::max();
  std::function<void(const std::string& count)> refuse;  // It throws. `count` may be such as "at least 9".
};

// Why some messages make no prompt, in words that follow their name: "was refused by the chat template: ...".
struct ChatRefusal : std::runtime_error {
  using runtime_error::runtime_error;
};

// A model's text front end: its tokenizer, with its chat template or the built-in format that stands in for
// one. All text must be UTF-8. Any number of threads may share one.
class PromptEncoder {
 public:
  struct Source {
    std::filesystem::path model_folder;                     // Either may also be a GGUF file.
    std::filesystem::path tokenizer_folder = model_folder;  // It has the chat template too,
    std::optional<std::filesystem::path> chat_template;     // unless this file does.
    bool quotes_messages = true;                            // So that they cannot spell control tokens.
    std::optional<int> byte_vocab_size;  // For random weights: without a tokenizer, use byte_tokenizer().
    bool may_use_builtin_chat = true;
  };

  struct Chat {
    std::vector<Token> tokens;
    MarkedText text;  // Empty in a built-in format.
  };

  explicit PromptEncoder(Source source);

  std::vector<Token> encode(std::string_view text, bool add_special_tokens,
                            const TokenLimit& limit = {}) const;

  // The first three arguments are as ChatTemplate::render takes them. Both throw ChatRefusal.
  Chat encode_chat(const Json& messages, const Json& variables, ChatOptions options, bool add_special_tokens,
                   const TokenLimit& limit = {}) const;
  MarkedText render(const Json& messages, const Json& variables, ChatOptions options) const;

  const Source& source() const { return source_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const std::optional<ChatTemplate>& chat_template() const { return chat_template_; }
  const BuiltinChat& builtin_chat() const { return builtin_chat_; }  // Empty if there is a template.

 private:
  std::vector<Token> encode_builtin(const Json& messages, ChatOptions options, const TokenLimit& limit) const;

  Source source_;
  std::unique_ptr<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> chat_template_;
  BuiltinChat builtin_chat_;
  ControlTokens control_tokens_;  // Those that only the template may spell.
};

}  // namespace quire
