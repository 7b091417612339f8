#include "text/prompt_encoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/utf8.h"

namespace quire {
namespace {

// A text of up to this size is tokenized in a moment, and then its refusal can give the exact count.
constexpr std::size_t kUncheckedBytes = 1 << 20;

// A longer one is counted in pieces. A cut adds a few tokens, or a few dozen if it is inside a special one.
constexpr std::size_t kCountedPieceBytes = 1 << 16;
constexpr std::size_t kMostTokensOfACut = 128;

// A text that passes may still be a little over.
void refuse_far_too_long(const Tokenizer& tokenizer, std::string_view text, const TokenLimit& limit) {
  if (text.size() <= kUncheckedBytes) return;
  for (std::size_t least = 0; least + text.size() > limit.tokens;) {
    std::size_t size = std::min(text.size(), kCountedPieceBytes);
    while (size < text.size() && is_continuation(text[size])) ++size;
    const std::size_t count = tokenizer.encode(text.substr(0, size), /*add_special_tokens=*/false).size();
    least += count - std::min(count, kMostTokensOfACut);
    if (least > limit.tokens) limit.refuse(fmt::format("at least {}", least));
    text.remove_prefix(size);
  }
}

std::vector<Token> within(const TokenLimit& limit, std::vector<Token> tokens) {
  if (tokens.size() > limit.tokens) limit.refuse(std::to_string(tokens.size()));
  return tokens;
}

}  // namespace

PromptEncoder::PromptEncoder(Source source)
    : source_(std::move(source)),
      tokenizer_(source_.byte_vocab_size && !has_tokenizer(source_.tokenizer_folder)
                     ? byte_tokenizer(*source_.byte_vocab_size)
                     : load_tokenizer(source_.tokenizer_folder)),
      chat_template_(ChatTemplate::load(source_.tokenizer_folder, source_.chat_template)) {
  if (!chat_template_) {
    if (!source_.may_use_builtin_chat) return;
    builtin_chat_ = find_builtin_chat(source_.model_folder, *tokenizer_, source_.quotes_messages);
  } else if (source_.quotes_messages) {
    control_tokens_ =
        chat_template_->control_tokens(*tokenizer_, fmt::format("{}{}", kResultOpener, kResultCloser));
  }
}

std::vector<Token> PromptEncoder::encode(std::string_view text, bool add_special_tokens,
                                         const TokenLimit& limit) const {
  refuse_far_too_long(*tokenizer_, text, limit);
  return within(limit, tokenizer_->encode(text, add_special_tokens));
}

PromptEncoder::Chat PromptEncoder::encode_chat(const Json& messages, const Json& variables,
                                               ChatOptions options, bool add_special_tokens,
                                               const TokenLimit& limit) const {
  if (builtin_chat_) return {encode_builtin(messages, options, limit)};
  MarkedText text = render(messages, variables, options);
  refuse_far_too_long(*tokenizer_, text.str(), limit);
  std::vector<Token> tokens =
      within(limit, tokenizer_->encode_chat(text, control_tokens_, add_special_tokens));
  return {std::move(tokens), std::move(text)};
}

MarkedText PromptEncoder::render(const Json& messages, const Json& variables, ChatOptions options) const {
  if (!chat_template_) {
    throw ChatRefusal("needs a chat template, and this model has none: give one with --chat-template");
  }
  try {
    return chat_template_->render(messages, variables, options);
  } catch (const std::runtime_error& error) {
    throw ChatRefusal(fmt::format("was refused by the chat template: {:.500}", error.what()));
  }
}

std::vector<Token> PromptEncoder::encode_builtin(const Json& messages, ChatOptions options,
                                                 const TokenLimit& limit) const {
  std::vector<ChatMessage> plain;
  std::string contents;
  for (const Json& message : messages) {
    plain.push_back({message["role"], read_marks(message["content"].get_ref<const std::string&>()).str()});
    contents += plain.back().content;
  }
  refuse_far_too_long(*tokenizer_, contents, limit);
  std::vector<Token> tokens;
  try {
    tokens = builtin_chat_(plain, options);
  } catch (const std::runtime_error& error) {
    throw ChatRefusal(fmt::format("was refused: {}", error.what()));
  }
  return within(limit, std::move(tokens));
}

}  // namespace quire
