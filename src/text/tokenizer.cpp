#include "text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/meta_layout.h"
#include "base/sha256.h"
#include "model_files/sentence_modules.h"
#include "text/detokenizer.h"
#include "text/gguf_tokenizer.h"
#include "text/table_tokenizer.h"
#include "text/utf8.h"

namespace quire {
namespace {

class ByteTokenizer final : public TableTokenizer {
 public:
  explicit ByteTokenizer(int vocab_size) {
    entries_.reserve(vocab_size);
    for (Token id = 0; id < vocab_size; ++id) {
      const std::string name = id < 256 ? fmt::format("<0x{:02X}>", id) : fmt::format("<{}>", id);
      entries_.push_back({name, from_byte_token(name)});
    }
  }

 private:
  void append_tokens(std::string_view text, const Quoting&, std::vector<Token>& tokens) const override {
    for (const char byte : text) {
      tokens.push_back(static_cast<unsigned char>(byte));
      if (tokens.back() >= vocab_size()) {
        fail("the byte {} has no token in a vocabulary of {}", tokens.back(), vocab_size());
      }
    }
  }
};

std::optional<std::filesystem::path> find_tokenizer_file(const std::filesystem::path& folder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt"}) {
    if (is_present(folder / name)) return folder / name;
  }
  // Meta's download has one for all sizes, beside their folders.
  std::filesystem::path shared = folder / ".." / "tokenizer.model";
  if (is_meta_folder(folder) && is_present(shared)) return shared;
  return std::nullopt;
}

std::unique_ptr<Tokenizer> load_from_folder(const std::filesystem::path& folder) {
  const std::optional<std::filesystem::path> file = find_tokenizer_file(folder);
  if (!file && is_present(folder / "tekken.json")) {
    fail("{}: tekken.json is not supported; give --tokenizer a model that has the same as a tokenizer.json",
         folder.string());
  }
  if (!file) {
    fail("{}: it has no tokenizer.json, tokenizer.model, vocab.json or vocab.txt{}", folder.string(),
         is_meta_folder(folder) ? ", and its parent has no tokenizer.model" : "");
  }
  const TokenizerConfig config = read_tokenizer_config(ModelFiles(folder));
  if (file->stem() == "vocab") return load_vocab_tokenizer(*file, config);
  return file->extension() == ".json" ? load_json_tokenizer(*file, config)
                                      : load_sentencepiece_tokenizer(*file, config);
}

std::string identity_of_folder(const std::filesystem::path& folder) {
  const std::optional<std::filesystem::path> file = find_tokenizer_file(folder);
  if (!file) return {};
  Sha256 hash;
  for (const std::filesystem::path& path :
       {*file, folder / "tokenizer_config.json", folder / "special_tokens_map.json",
        folder / "added_tokens.json"}) {
    if (is_present(path)) hash.add(path.filename().string()).add(read_file(path));
  }
  if (file->filename() == "vocab.json") hash.add(read_file(folder / "merges.txt"));
  // These may come from config.json, most of which is no matter of the tokenizer's.
  const TokenizerConfig config = read_tokenizer_config(ModelFiles(folder));
  hash.add(fmt::format("{} {} {}", static_cast<int>(config.tokenizer_class), config.names_llama_class,
                       config.add_bos_token.value_or(true)));
  for (const char* name : kTransformerConfigFiles) {
    if (is_present(folder / name)) hash.add(read_file(folder / name));
  }
  return to_hex(hash.finish());
}

}  // namespace

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special_tokens) const {
  Detokenizer detokenizer(*this, skip_special_tokens);
  std::string text;
  for (const Token token : tokens) text += detokenizer.push(token);
  text += detokenizer.finish();
  if (prepends_space() && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::size_t Tokenizer::text_bytes(std::span<const Token> tokens) const {
  std::size_t bytes = 0;
  for (const Token token : tokens) bytes += bytes_of(token).size();
  return bytes;
}

std::vector<Token> TableTokenizer::encode(std::string_view text, bool add_special_tokens) const {
  return framed(text, {}, add_special_tokens);
}

std::vector<Token> TableTokenizer::encode_chat(const MarkedText& text, const ControlTokens& control,
                                               bool add_special_tokens) const {
  return framed(text.str(), {&text, &control}, add_special_tokens);
}

std::vector<Token> TableTokenizer::framed(std::string_view text, const Quoting& quoting,
                                          bool add_special_tokens) const {
  require_utf8(text, "the text");
  std::vector<Token> tokens;
  append_tokens(text, quoting, tokens);
  if (!add_special_tokens) return tokens;
  const bool has_begun = std::ranges::mismatch(frame_.before, tokens).in1 == frame_.before.end();
  if (!has_begun) tokens.insert(tokens.begin(), frame_.before.begin(), frame_.before.end());
  tokens.insert(tokens.end(), frame_.after.begin(), frame_.after.end());
  return tokens;
}

void TableTokenizer::set_entry(Token token, Entry entry) {
  if (token >= vocab_size()) entries_.resize(token + 1);
  entries_[token] = std::move(entry);
}

const TableTokenizer::Entry& TableTokenizer::entry(Token token) const {
  static const Entry kPadding;
  return token >= 0 && token < vocab_size() ? entries_[token] : kPadding;
}

std::string from_byte_token(std::string name) {
  if (name.size() != 6 || !name.starts_with("<0x") || !name.ends_with('>')) return name;
  unsigned char byte = 0;
  if (std::from_chars(&name[3], &name[5], byte, 16).ptr != &name[5]) return name;
  return {static_cast<char>(byte)};
}

bool has_tokenizer(const std::filesystem::path& model) {
  return is_gguf(model) ? has_gguf_tokenizer(GgufFile::open(model)) : find_tokenizer_file(model).has_value();
}

std::unique_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& model) {
  const ModelFiles files(model);
  return files.gguf() ? load_gguf_tokenizer(*files.gguf(), read_tokenizer_config(files))
                      : load_from_folder(model);
}

std::string tokenizer_identity(const std::filesystem::path& model) {
  return is_gguf(model) ? gguf_tokenizer_digest(GgufFile::open(model)) : identity_of_folder(model);
}

std::unique_ptr<Tokenizer> byte_tokenizer(int vocab_size) {
  return std::make_unique<ByteTokenizer>(vocab_size);
}

}  // namespace quire
