// What a GGUF file says of its tokens, apart from how a text is split into them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "model_files/gguf_file.h"

namespace quire {

inline constexpr const char* kGgufTokens = "tokenizer.ggml.tokens";

// It must not outlive its file.
class GgufVocabulary {
 public:
  enum Kind { kUndefined, kNormal, kUnknown, kControl, kUserDefined, kUnused, kByte };

  explicit GgufVocabulary(const GgufFile& file);

  int size() const { return static_cast<int>(names_.size()); }
  std::string_view name(Token token) const { return names_[token]; }
  Kind kind(Token token) const { return kinds_[token]; }

  // The token with a role such as "bos".
  std::optional<Token> token_for(std::string_view role) const;

  const std::vector<Token>& eos_tokens() const { return eos_tokens_; }
  bool adds_bos() const;

 private:
  void find_ends_of_turns();

  Field metadata_;
  std::vector<std::string_view> names_;
  std::vector<Kind> kinds_;
  std::vector<Token> eos_tokens_;
};

// With the named tokens and the chat templates.
Json gguf_tokenizer_config(const GgufFile& file);

}  // namespace quire
