#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "text/bpe.h"
#include "text/gguf_tokenizer.h"
#include "text/split_patterns.h"
#include "text/table_tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"
#include "text/tokenizer_steps.h"
#include "text/utf8.h"
#include "text/vocab_files.h"

namespace quire {
namespace {

void require_plain_bpe(const Field& model) {
  // Old files leave the type out. Of those, only BPE has a dropout.
  const auto type = model["type"].value_or<std::string>(model.json().contains("dropout") ? "BPE" : "unnamed");
  if (type != "BPE") fail("the model {} is not supported (supported: BPE)", excerpt(type));
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[key].unless("").unless(0)) fail("BPE with {} is not supported", key);
  }
}

BpeOptions parse_bpe_options(const Field& model) {
  return {.unknown = model["unk_token"].optional<std::string>(),
          .fuse_unknown = model["fuse_unk"] == true,
          .byte_fallback = model["byte_fallback"] == true,
          .ignore_merges = model["ignore_merges"] == true};
}

// Mistral Small 3's tokenizer.json was converted from Tekken with the converter's default pattern, Llama 3's,
// which splits some words and all numbers as the model has never seen them.
void mend_tekken_pattern(nlohmann::json& settings, const std::vector<std::string>& names) {
  // Tekken has 1,000 special tokens, and then the bytes in order.
  const bool is_tekken = names.size() > 1255 && names[1000] == "Ā" && names[1255] == "ÿ";
  const nlohmann::json::json_pointer pattern("/pre_tokenizer/pretokenizers/0/pattern/Regex");
  if (is_tekken && settings.contains(pattern) && settings[pattern] == kLlama3Pattern) {
    settings[pattern] = kTekkenPattern;
  }
}

// Encodes as the tokenizers library does: added tokens, normalizer, normalized added tokens,
// pre-tokenizer, model.
class JsonTokenizer final : public TableTokenizer {
 public:
  JsonTokenizer(const Field& settings, BpeTables tables, const TokenizerConfig& config)
      : normalize_(parse_normalizer(settings["normalizer"])),
        pre_tokenize_(parse_pre_tokenizer(settings["pre_tokenizer"])),
        bpe_(std::move(tables.names), tables.merges, parse_bpe_options(settings["model"])) {
    const Decoder decoder = parse_decoder(settings["decoder"]);
    prepends_space_ = decoder.strips_space;
    if (const auto name = parse_bpe_options(settings["model"]).unknown)
      unknown_ = bpe_.vocabulary().find(*name);
    entries_.reserve(bpe_.vocabulary().names().size() + settings["added_tokens"].json().size());
    for (const std::string& name : bpe_.vocabulary().names())
      entries_.push_back({name, decoder.rewrite(name)});
    add_tokens(settings["added_tokens"], config, decoder);

    frame_ = parse_post_processor(settings["post_processor"]);
    for (const Token token : encode("", true)) {
      if (name_of(token).empty()) fail("the post_processor adds the id {}, which no token has", token);
    }
  }

  // For a tokenizer that has no post-processor of its own.
  void frame_as_configured(const TokenizerConfig& config) {
    if (begin_token_ && config.add_bos_token.value_or(false)) frame_.before = {*begin_token_};
    if (end_token_ && config.add_eos_token.value_or(false)) frame_.after = {*end_token_};
  }

 private:
  void add_tokens(const Field& listed, const TokenizerConfig& config, const Decoder& decoder) {
    std::vector<AddedToken> own;
    if (listed) std::ranges::transform(listed.items(), std::back_inserter(own), parse_added_token);
    const auto find = [&](const std::string& name) { return bpe_.vocabulary().find(name); };
    const auto is_named = [&](const AddedToken& token, const std::string& key) {
      const auto named = config.named_tokens.find(key);
      return named != config.named_tokens.end() && named->second.content == token.content;
    };

    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : all_added_tokens(own, config, vocab_size(), find)) {
      if (is_named(token, "bos_token")) begin_token_ = token.id;
      if (is_named(token, "eos_token")) end_token_ = token.id;
      // Early conversions of Llama mark "</s>" as normalized, which would find it only after a space.
      if (token.special && normalize_(token.content) != token.content) token.normalized = false;
      if (token.normalized) token.content = normalize_(token.content);
      const std::string& name = token.content;
      // An added token is written as text, not in the byte alphabet.
      set_entry(*token.id, {name, decoder.is_byte_level ? name : decoder.rewrite(name), token.special});
      added_ids_.push_back(*token.id);
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    std::ranges::sort(added_ids_);
    raw_tokens_ = AddedTokenFinder(std::move(raw));
    normalized_tokens_ = AddedTokenFinder(std::move(normalized));
  }

  void append_tokens(std::string_view text, const Quoting& quoting,
                     std::vector<Token>& tokens) const override {
    Bpe::Scratch scratch;
    const EmitPiece encode_word = [&](Piece word) {
      const std::size_t first = tokens.size();
      bpe_.encode(word.text, scratch, tokens);
      spell_out_control_tokens(first, quoting, scratch, tokens);
    };
    raw_tokens_.encode(text, quoting, tokens, [&](std::string_view gap) {
      MarkedText normalized(normalize_(std::string(gap)));
      if (quoting.text && normalized_tokens_.finds_control(normalized.str(), quoting)) {
        normalized = normalize_runs(*quoting.text, gap);
      }
      const std::string_view all = normalized.str();
      normalized_tokens_.encode(all, {&normalized, quoting.control}, tokens, [&](std::string_view piece) {
        pre_tokenize_({piece, gap.data() == text.data() && piece.data() == all.data()}, encode_word);
      });
    });
  }

  // Keeps the marks, by taking one run at a time. A full stop before each later run takes what the normalizer
  // puts before a text, and combines with no character.
  MarkedText normalize_runs(const MarkedText& text, std::string_view part) const {
    const std::size_t lead_bytes = normalize_(".").size();
    MarkedText normalized;
    text.for_each_run(part, [&](std::string_view run, bool quoted) {
      const bool is_first = run.data() == part.data();
      const std::string piece = normalize_(std::string(is_first ? "" : ".").append(run));
      normalized.append(std::string_view(piece).substr(is_first ? 0 : std::min(lead_bytes, piece.size())),
                        quoted);
    });
    return normalized;
  }

  // Merges may build an added token out of its characters. Those from `first` on are of one word.
  void spell_out_control_tokens(std::size_t first, const Quoting& quoting, Bpe::Scratch& scratch,
                                std::vector<Token>& tokens) const {
    const auto is_control = [&](Token id) {
      return quoting.is_control(id) && id != unknown_ && std::ranges::binary_search(added_ids_, id);
    };
    if (!quoting.control || std::none_of(tokens.begin() + first, tokens.end(), is_control)) return;
    const std::vector<Token> merged(tokens.begin() + first, tokens.end());
    tokens.resize(first);
    for (const Token id : merged) {
      if (!is_control(id)) {
        tokens.push_back(id);
        continue;
      }
      for_each_character(bpe_.vocabulary().names()[id],
                         [&](std::string_view character) { bpe_.encode(character, scratch, tokens); });
    }
  }

  Rewrite normalize_;
  PreTokenizer pre_tokenize_;
  Bpe bpe_;
  AddedTokenFinder raw_tokens_, normalized_tokens_;
  std::vector<Token> added_ids_;  // Ascending.
  std::optional<Token> begin_token_, unknown_;
};

// From settings that have no post-processor.
std::unique_ptr<Tokenizer> configured_tokenizer(const std::filesystem::path& source, const Json& settings,
                                                BpeTables tables, const TokenizerConfig& config) {
  std::unique_ptr<JsonTokenizer> tokenizer;
  blame_file(source, [&] {
    tokenizer =
        std::make_unique<JsonTokenizer>(Field(settings, refuse_in_file({})), std::move(tables), config);
  });
  tokenizer->frame_as_configured(config);
  return tokenizer;
}

}  // namespace

std::unique_ptr<Tokenizer> load_json_tokenizer(const std::filesystem::path& file,
                                               const TokenizerConfig& config) {
  const std::string text = read_file(file);
  std::unique_ptr<Tokenizer> tokenizer;
  blame_file(file, [&] {
    nlohmann::json parsed;
    BpeTables tables = parse_tokenizer_file(text, parsed);
    mend_tekken_pattern(parsed, tables.names);
    const Field settings(Json(parsed), refuse_in_file({}));
    require_plain_bpe(settings["model"]);
    if (tables.names.empty()) fail("the model has no vocabulary");
    tokenizer = std::make_unique<JsonTokenizer>(settings, std::move(tables), config);
  });
  return tokenizer;
}

std::unique_ptr<Tokenizer> load_vocab_tokenizer(const std::filesystem::path& folder,
                                                const TokenizerConfig& config) {
  Json steps;
  blame_file(folder, [&] { steps = steps_of_class(config); });
  return configured_tokenizer(folder, steps, read_vocab_files(folder), config);
}

std::unique_ptr<Tokenizer> load_gguf_tokenizer(const GgufFile& file, const TokenizerConfig& config) {
  Json settings;
  BpeTables tables = read_gguf_tokenizer(file, settings);
  return configured_tokenizer(file.path(), settings, std::move(tables), config);
}

}  // namespace quire
