#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/model_folders.h"
#include "hub/hub.h"
#include "model/adapter.h"
#include "model/spec.h"
#include "quire/engine.h"
#include "text/detokenizer.h"
#include "text/input_encoder.h"
#include "text/utf8.h"

namespace quire {
namespace {

InputOptions input_options(const InputEncoder& inputs, const TextOptions& given) {
  InputOptions options{.prompt = given.prompt};
  if (given.prompt_name) {
    if (given.prompt) throw InvalidRequest("prompt_name", "give prompt or prompt_name, but not both");
    const auto named =
        std::ranges::find(inputs.prompts(), *given.prompt_name, &InputEncoder::NamedPrompt::name);
    if (named == inputs.prompts().end()) {
      throw InvalidRequest("prompt_name", "this model has no prompt named " + excerpt(*given.prompt_name));
    }
    options.prompt = named->text;
  }
  if (given.truncate_to) {
    const auto refuse = [most = *given.truncate_to](const std::string&) {
      throw InvalidRequest("truncate_to",
                           fmt::format("truncate_to is {}, which leaves no room for text", most));
    };
    options.limit = {static_cast<std::size_t>(std::max(*given.truncate_to, 0)), refuse};
    using enum InputOptions::Truncation;
    options.truncation = given.truncate_start.value_or(inputs.usual_truncation() == kLeft) ? kLeft : kRight;
  }
  return options;
}

}  // namespace

struct TextCodec::Impl {
  Impl(const EngineOptions& options, const std::filesystem::path& folder)
      : encoder({.model_folder = folder, .tokenizer_folder = tokenizer_folder(options, folder)}) {
    // The tokenizer serves even if the model would not run.
    try {
      inputs.emplace(encoder, ranks_in_chat(read_model_spec(options, folder)));
    } catch (const std::runtime_error& error) {
      why_no_inputs = error.what();
    }
  }

  PoolingInput make_input(const TextOptions& given, const auto& encode) const {
    if (!inputs) throw std::runtime_error(why_no_inputs);
    try {
      EncodedInput input = encode(*inputs, input_options(*inputs, given));
      return {std::move(input.tokens), std::move(input.token_types), input.unpooled_tokens};
    } catch (const ChatRefusal& refusal) {
      throw InvalidRequest("text", std::string("the input ") + refusal.what());
    } catch (const std::runtime_error& error) {
      throw InvalidRequest("text", error.what());
    }
  }

  PromptEncoder encoder;
  std::optional<InputEncoder> inputs;
  std::string why_no_inputs;
};

TextCodec::TextCodec(const EngineOptions& options) {
  std::filesystem::path folder =
      locate_checkpoint({.model = options.model, .revision = options.revision, .with_weights = false});
  EngineOptions located = options;
  if (is_adapter(folder)) {
    located.load_format = LoadFormat::kDummy;  // Its base model's weights are not wanted.
    folder = locate_model(located);
  }
  impl_ = std::make_shared<Impl>(located, folder);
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

PoolingInput TextCodec::encode_input(std::string_view text, const TextOptions& options) const {
  return impl_->make_input(
      options, [&](const InputEncoder& inputs, const InputOptions& how) { return inputs.encode(text, how); });
}

PoolingInput TextCodec::encode_pair(std::string_view query, std::string_view document,
                                    const TextOptions& options) const {
  return impl_->make_input(options, [&](const InputEncoder& inputs, const InputOptions& how) {
    return inputs.encode_pair(query, document, how);
  });
}

std::function<std::string(Token)> TextCodec::decoder() const {
  Detokenizer detokenizer(impl_->encoder.tokenizer(), /*skip_special_tokens=*/true);
  return [owner = impl_, detokenizer](Token token) mutable { return detokenizer.push(token); };
}

std::optional<Token> TextCodec::end_token() const { return impl_->encoder.tokenizer().end_token(); }

}  // namespace quire
