#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model_files/model_files.h"
#include "text/prompt_encoder.h"

namespace quire {

// As the public PoolingInput.
struct EncodedInput {
  std::vector<Token> tokens;
  std::vector<int> token_types;
  int unpooled_tokens = 0;
};

struct InputOptions {
  // What goes before the text: this, or else the model's default prompt. It is a reranker's instruction.
  std::optional<std::string> prompt;
  bool add_special_tokens = true;
  TokenLimit limit;
  // Unless kNone, a longer input loses text on that side, and keeps its special tokens.
  enum class Truncation { kNone, kRight, kLeft } truncation = Truncation::kNone;
};

// The text front end of a model that embeds or classifies. It makes the tokens that sentence-transformers
// does. All text must be UTF-8. Any number of threads may share one.
class InputEncoder {
 public:
  struct NamedPrompt {
    std::string name;  // Such as "query".
    std::string text;
  };

  // `encoder` outlives it. A language model that ranks by its next token is asked in a chat.
  InputEncoder(const PromptEncoder& encoder, bool ranks_in_chat);

  // These throw ChatRefusal if a chat template fails.
  EncodedInput encode(std::string_view text, const InputOptions& options = {}) const;
  EncodedInput encode_pair(std::string_view query, std::string_view document,
                           const InputOptions& options = {}) const;

  // The text of its first `tokens` tokens, or of its last.
  std::string cut(std::string_view text, std::size_t tokens, bool keeps_last) const;

  const std::vector<NamedPrompt>& prompts() const { return prompts_; }
  // The special tokens around a text. A chat template's are not known.
  Frame frame() const { return chat_ ? Frame() : encoder_->tokenizer().frame(); }
  bool ranks_in_chat() const { return ranks_in_chat_; }
  InputOptions::Truncation usual_truncation() const { return usual_truncation_; }  // As its files say.

  // All that decides its results, besides the tokenizer and the chat template.
  std::string identity() const;

 private:
  using Texts = std::span<const std::string_view>;  // One or two.

  // How texts become a chat.
  struct Chat {
    ChatTemplate format;
    ControlTokens control;
    std::shared_ptr<const Json> variables;
    bool has_typed_content = false;  // A message's content is a list of parts.
  };

  void read_prompts(const ModelFiles& files);
  void choose_ranking_chat(bool is_configured);
  MarkedText render(Texts texts, std::string_view prompt) const;

  EncodedInput encode_framed(Texts texts, std::string_view prompt, const InputOptions& options) const;
  EncodedInput encode_in_chat(Texts texts, std::string_view prompt, const InputOptions& options) const;
  int count_prompt_tokens(std::string_view prompt, bool add_special_tokens) const;

  const PromptEncoder* encoder_;
  bool ranks_in_chat_;
  bool gives_types_;
  std::vector<Frame::Part> single_, pair_;
  std::optional<Chat> chat_;
  std::vector<NamedPrompt> prompts_;
  std::string default_prompt_;
  bool pools_prompt_ = true;
  InputOptions::Truncation usual_truncation_ = InputOptions::Truncation::kRight;
};

}  // namespace quire
