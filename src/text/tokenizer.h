#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/added_tokens.h"
#include "text/frame.h"

namespace quire {

// Immutable, so any number of threads may share one. An id beyond the vocabulary (a model's padding)
// has no name and no bytes.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // `text` must be UTF-8. Special tokens written in it are recognized. `add_special_tokens` adds what
  // the tokenizer puts around a prompt, such as BOS, unless the text starts with that already.
  virtual std::vector<Token> encode(std::string_view text, bool add_special_tokens) const = 0;

  // The same, but a `control` token with a quoted byte in it is encoded as ordinary text.
  virtual std::vector<Token> encode_chat(const MarkedText& text, const ControlTokens& control,
                                         bool add_special_tokens) const = 0;

  // The inverse of encode: UTF-8, without the space that SentencePiece puts before a text.
  std::string decode(std::span<const Token> tokens, bool skip_special_tokens) const;

  // About the size of what decode would give.
  std::size_t text_bytes(std::span<const Token> tokens) const;

  // What the token adds in the middle of a text. It may be part of a character.
  virtual std::string_view bytes_of(Token token) const = 0;

  // The token's piece, as the vocabulary spells it, such as "Ġthe" or "<0x0A>".
  virtual std::string_view name_of(Token token) const = 0;

  virtual bool is_special(Token token) const = 0;
  virtual int vocab_size() const = 0;
  virtual std::optional<Token> end_token() const = 0;
  virtual Frame frame() const { return {}; }

 private:
  // Whether encode puts a space before a text, which decode then takes off.
  virtual bool prepends_space() const { return false; }
};

bool has_tokenizer(const std::filesystem::path& model);

// Reads a GGUF file's own, or else a folder's tokenizer.json, else tokenizer.model, else vocab.json and
// merges.txt, else vocab.txt, with tokenizer_config.json if there is one. In Meta's layout, tokenizer.model
// may be in the parent folder.
std::unique_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& model);

// A digest of what load_tokenizer() reads, whatever the model's path. Empty if there is no tokenizer.
std::string tokenizer_identity(const std::filesystem::path& model);

// For random weights that come without a tokenizer: ids below 256 are bytes, and the rest read "<id>".
std::unique_ptr<Tokenizer> byte_tokenizer(int vocab_size);

}  // namespace quire
