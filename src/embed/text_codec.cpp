#include <nlohmann/json.hpp>

#include "hub/hub.h"
#include "quire/engine.h"
#include "text/builtin_chat.h"
#include "text/chat_template.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace quire {

using Json = nlohmann::ordered_json;

struct TextCodec::Impl {
  explicit Impl(const std::filesystem::path& folder)
      : tokenizer(load_tokenizer(folder)),
        chat_template(ChatTemplate::load(folder, std::nullopt)),
        builtin_chat(chat_template ? nullptr : find_builtin_chat(folder, *tokenizer)),
        control_tokens(chat_template ? chat_template->control_tokens(*tokenizer) : ControlTokens()) {}

  std::vector<Token> encode_chat(const std::vector<Message>& messages) const {
    std::vector<ChatMessage> plain;
    Json objects = Json::array();
    for (const auto& [role, content] : messages) {
      require_utf8(role, "a role");
      require_utf8(content, "a message");
      plain.push_back({role, content});
      objects.push_back({{"role", role}, {"content", content}});
    }
    if (!chat_template) return builtin_chat(plain, {});
    return tokenizer->encode_chat(chat_template->render(objects, Json::object(), {}), control_tokens,
                                  /*add_special_tokens=*/false);
  }

  std::unique_ptr<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  BuiltinChat builtin_chat;
  ControlTokens control_tokens;
};

TextCodec::TextCodec(const EngineOptions& options)
    : impl_(std::make_shared<Impl>(
          locate_checkpoint({.model = options.model, .revision = options.revision, .with_weights = false}))) {
}

std::vector<Token> TextCodec::encode(std::string_view text) const {
  try {
    require_utf8(text, "the text");
    return impl_->tokenizer->encode(text, /*add_special_tokens=*/true);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("text", error.what());
  }
}

std::vector<Token> TextCodec::encode_chat(const std::vector<Message>& messages) const {
  if (messages.empty()) throw InvalidRequest("messages", "a chat needs at least one message");
  if (!impl_->chat_template && !impl_->builtin_chat) {
    throw InvalidRequest("messages", "this model has no chat template");
  }
  try {
    return impl_->encode_chat(messages);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("messages", error.what());
  }
}

std::function<std::string(Token)> TextCodec::decoder() const {
  Detokenizer detokenizer(*impl_->tokenizer, /*skip_special_tokens=*/true);
  return [owner = impl_, detokenizer](Token token) mutable { return detokenizer.push(token); };
}

std::optional<Token> TextCodec::end_token() const { return impl_->tokenizer->end_token(); }

}  // namespace quire
