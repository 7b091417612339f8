#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_steps.h"

namespace quire {

// The half of a tokenizer that looks tokens up. A subclass fills the table and encodes.
class TableTokenizer : public Tokenizer {
 public:
  std::vector<Token> encode(std::string_view text, bool add_special_tokens) const final;
  std::vector<Token> encode_chat(const MarkedText& text, const ControlTokens& control,
                                 bool add_special_tokens) const final;

  std::string_view bytes_of(Token token) const final { return entry(token).bytes; }
  std::string_view name_of(Token token) const final { return entry(token).name; }
  bool is_special(Token token) const final { return entry(token).special; }
  int vocab_size() const final { return static_cast<int>(entries_.size()); }
  std::optional<Token> end_token() const final { return end_token_; }
  Frame frame() const final { return frame_; }

 protected:
  struct Entry {
    std::string name, bytes;
    bool special = false;
  };

  void set_entry(Token token, Entry entry);

  std::vector<Entry> entries_;
  Frame frame_;
  std::optional<Token> end_token_;
  bool prepends_space_ = false;

 private:
  // `text` is valid UTF-8.
  virtual void append_tokens(std::string_view text, const Quoting& quoting,
                             std::vector<Token>& tokens) const = 0;

  std::vector<Token> framed(std::string_view text, const Quoting& quoting, bool add_special_tokens) const;
  bool prepends_space() const final { return prepends_space_; }
  const Entry& entry(Token token) const;
};

// The byte that a name like "<0x0A>" stands for. Any other name is returned as it is.
std::string from_byte_token(std::string name);

std::unique_ptr<Tokenizer> load_json_tokenizer(const std::filesystem::path& file,
                                               const TokenizerConfig& config);
std::unique_ptr<Tokenizer> load_vocab_tokenizer(const std::filesystem::path& file,
                                                const TokenizerConfig& config);
std::unique_ptr<Tokenizer> load_gguf_tokenizer(const GgufFile& file, const TokenizerConfig& config);
std::unique_ptr<Tokenizer> load_sentencepiece_tokenizer(const std::filesystem::path& file,
                                                        const TokenizerConfig& config);

}  // namespace quire
