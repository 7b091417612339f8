#include <nlohmann/json.hpp>

#include "hub/hub.h"
#include "quire/engine.h"
#include "text/detokenizer.h"
#include "text/prompt_encoder.h"
#include "text/utf8.h"

namespace quire {

struct TextCodec::Impl {
  explicit Impl(const std::filesystem::path& folder) : encoder({.model_folder = folder}) {}

  PromptEncoder encoder;
};

TextCodec::TextCodec(const EngineOptions& options)
    : impl_(std::make_shared<Impl>(
          locate_checkpoint({.model = options.model, .revision = options.revision, .with_weights = false}))) {
}

std::vector<Token> TextCodec::encode(std::string_view text) const {
  try {
    require_utf8(text, "the text");
    return impl_->encoder.encode(text, /*add_special_tokens=*/true);
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("text", error.what());
  }
}

std::vector<Token> TextCodec::encode_chat(const std::vector<Message>& messages) const {
  const PromptEncoder& encoder = impl_->encoder;
  if (messages.empty()) throw InvalidRequest("messages", "a chat needs at least one message");
  if (!encoder.chat_template() && !encoder.builtin_chat()) {
    throw InvalidRequest("messages", "this model has no chat template");
  }
  try {
    Json objects = Json::array();
    for (const auto& [role, content] : messages) {
      require_utf8(role, "a role");
      require_utf8(content, "a message");
      objects.push_back({{"role", role}, {"content", content}});
    }
    return encoder.encode_chat(objects, Json::object(), {}, /*add_special_tokens=*/false).tokens;
  } catch (const ChatRefusal& refusal) {
    throw InvalidRequest("messages", std::string("the chat ") + refusal.what());
  } catch (const std::runtime_error& error) {
    throw InvalidRequest("messages", error.what());
  }
}

std::function<std::string(Token)> TextCodec::decoder() const {
  Detokenizer detokenizer(impl_->encoder.tokenizer(), /*skip_special_tokens=*/true);
  return [owner = impl_, detokenizer](Token token) mutable { return detokenizer.push(token); };
}

std::optional<Token> TextCodec::end_token() const { return impl_->encoder.tokenizer().end_token(); }

}  // namespace quire
