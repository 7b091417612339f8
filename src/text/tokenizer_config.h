#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/field.h"
#include "model_files/model_files.h"
#include "text/added_tokens.h"

namespace quire {

// The class that transformers' AutoTokenizer picks. It gives the special tokens that no file names. The
// numbers are part of tokenizer_identity(), which batch outputs store.
enum class TokenizerClass { kGeneric, kGpt2, kLlama, kQwen2, kQwen35, kGemma, kBert, kRoberta, kXlmRoberta };

// What the files beside a tokenizer say: tokenizer_config.json, the older special_tokens_map.json and
// added_tokens.json, config.json and sentence_bert_config.json. Any of them may be missing.
struct TokenizerConfig {
  TokenizerClass tokenizer_class = TokenizerClass::kGeneric;
  std::optional<bool> add_bos_token, add_eos_token, add_prefix_space;
  std::optional<std::string> pretokenize_regex;
  bool names_llama_class = false;  // Even if the model's type overrules that.
  bool legacy = false;  // With tokenizer.model, that class then puts a space after each added token too.
  bool do_lower_case = true;  // These three are for BERT's class.
  bool tokenize_chinese_chars = true;
  std::optional<bool> strip_accents;
  bool lowercases_first = false;  // sentence-transformers' own do_lower_case, for any class.
  bool gives_token_types = false;
  bool truncates_left = false;

  std::vector<AddedToken> added_tokens;            // These have ids.
  std::map<std::string, AddedToken> named_tokens;  // "bos_token" and the like.
  std::vector<AddedToken> extra_special_tokens;
};

TokenizerConfig read_tokenizer_config(const ModelFiles& files);

Token parse_id(const Field& id);

// From a string, which is a special token's content, or from an object.
AddedToken parse_added_token(const Field& token);

// Joins a tokenizer's own added tokens with the config's, and gives each an id: the one that `find`
// has for it in a vocabulary of `vocab_size`, else the one stated, else the next free one.
std::vector<AddedToken> all_added_tokens(const std::vector<AddedToken>& own, const TokenizerConfig& config,
                                         int vocab_size,
                                         const std::function<std::optional<Token>(const std::string&)>& find);

// Calls `read`, and puts the path before the message of its failure.
void blame_file(const std::filesystem::path& path, const std::function<void()>& read);

}  // namespace quire
