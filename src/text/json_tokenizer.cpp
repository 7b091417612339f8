#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/files.h"
#include "text/bpe.h"
#include "text/class_steps.h"
#include "text/gguf_tokenizer.h"
#include "text/split_patterns.h"
#include "text/table_tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/tokenizer_file.h"
#include "text/tokenizer_steps.h"
#include "text/unigram.h"
#include "text/utf8.h"
#include "text/vocab_files.h"
#include "text/word_piece.h"

namespace quire {
namespace {

using WordModel = std::variant<Bpe, WordPiece, Unigram>;

// Old files leave the type out, but each model has a field that the others lack.
std::string word_model_type(const Field& model) {
  if (model["type"]) return model["type"].as<std::string>();
  if (model.json().contains("dropout")) return "BPE";
  if (model.json().contains("max_input_chars_per_word")) return "WordPiece";
  return model.json().contains("unk_id") ? "Unigram" : "unnamed";
}

WordModel make_word_model(const Field& model, ModelTables tables) {
  const auto type = model["type"].value_or<std::string>("BPE");
  if (type != "BPE" && type != "WordPiece" && type != "Unigram") {
    fail("the model {} is not supported (supported: BPE, Unigram, WordPiece)", excerpt(type));
  }
  if (tables.names.empty()) fail("the model has no vocabulary");
  if (type == "WordPiece") {
    return WordPiece(std::move(tables.names),
                     {.unknown = model["unk_token"].as<std::string>(),
                      .continuing_prefix = model["continuing_subword_prefix"].value_or<std::string>("##"),
                      .max_word_characters = model["max_input_chars_per_word"].value_or(100)});
  }
  if (type == "Unigram") {
    return Unigram(
        std::move(tables.names), std::move(tables.scores),
        {.unknown = model["unk_id"].optional<int>(), .byte_fallback = model["byte_fallback"] == true});
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[key].unless("").unless(0)) fail("BPE with {} is not supported", key);
  }
  return WordModel(std::in_place_type<Bpe>, std::move(tables.names), tables.merges,
                   BpeOptions{.unknown = model["unk_token"].optional<std::string>(),
                              .fuse_unknown = model["fuse_unk"] == true,
                              .byte_fallback = model["byte_fallback"] == true,
                              .ignore_merges = model["ignore_merges"] == true});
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
  JsonTokenizer(const Field& settings, ModelTables tables, const TokenizerConfig& config)
      : normalize_(parse_normalizer(settings["normalizer"], config.lowercases_first)),
        pre_tokenize_(parse_pre_tokenizer(settings["pre_tokenizer"])),
        model_(make_word_model(settings["model"], std::move(tables))) {
    const Decoder decoder = parse_decoder(settings["decoder"]);
    prepends_space_ = decoder.strips_space;
    entries_.reserve(vocabulary().names().size() + settings["added_tokens"].json().size());
    for (const std::string& name : vocabulary().names()) entries_.push_back({name, decoder.rewrite(name)});
    add_tokens(settings["added_tokens"], config, decoder);

    frame_ = parse_post_processor(settings["post_processor"]);
    frame_.gives_types = config.gives_token_types;
    for (const Token token : encode("", true)) {
      if (name_of(token).empty()) fail("the post_processor adds the id {}, which no token has", token);
    }
  }

  // For a tokenizer that has no post-processor of its own.
  void frame_as_configured(const TokenizerConfig& config) {
    const auto required = [&](const char* key) {
      if (!named_ids_.contains(key)) fail("its tokenizer_class needs a {}", key);
      return named_ids_.at(key);
    };
    if (config.tokenizer_class == TokenizerClass::kBert) {
      frame_ = bert_frame(required("cls_token"), required("sep_token"));
    } else if (config.tokenizer_class == TokenizerClass::kRoberta) {
      frame_ = roberta_frame(required("cls_token"), required("sep_token"));
    } else if (config.tokenizer_class == TokenizerClass::kXlmRoberta) {
      frame_ = roberta_frame(required("bos_token"), required("eos_token"));
    } else {
      const auto begin = named_ids_.find("bos_token");
      if (begin != named_ids_.end() && config.add_bos_token.value_or(false)) frame_.before = {begin->second};
      if (end_token_ && config.add_eos_token.value_or(false)) frame_.after = {*end_token_};
    }
    frame_.gives_types = config.gives_token_types;
  }

 private:
  const Vocabulary& vocabulary() const {
    return std::visit([](const auto& model) -> const Vocabulary& { return model.vocabulary(); }, model_);
  }

  void add_tokens(const Field& listed, const TokenizerConfig& config, const Decoder& decoder) {
    std::vector<AddedToken> own;
    if (listed) std::ranges::transform(listed.items(), std::back_inserter(own), parse_added_token);
    const auto find = [&](const std::string& name) { return vocabulary().find(name); };

    std::vector<AddedToken> raw;
    std::vector<AddedToken> normalized;
    for (AddedToken& token : all_added_tokens(own, config, vocab_size(), find)) {
      for (const auto& [key, named] : config.named_tokens) {
        if (named.content == token.content) named_ids_[key] = *token.id;
      }
      // Early conversions of Llama mark "</s>" as normalized, which would find it only after a space.
      if (token.special && normalize_(token.content) != token.content) token.normalized = false;
      if (token.normalized) token.content = normalize_(token.content);
      const std::string& name = token.content;
      // An added token is written as text, not in the byte alphabet.
      set_entry(*token.id, {name, decoder.is_byte_level ? name : decoder.rewrite(name), token.special});
      added_ids_.push_back(*token.id);
      (token.normalized ? normalized : raw).push_back(std::move(token));
    }
    if (named_ids_.contains("eos_token")) end_token_ = named_ids_.at("eos_token");
    std::ranges::sort(added_ids_);
    raw_tokens_ = AddedTokenFinder(std::move(raw));
    normalized_tokens_ = AddedTokenFinder(std::move(normalized));
  }

  void append_tokens(std::string_view text, const Quoting& quoting,
                     std::vector<Token>& tokens) const override {
    std::visit([&](const auto& model) { append_by(model, text, quoting, tokens); }, model_);
  }

  template <typename Model>
  void append_by(const Model& model, std::string_view text, const Quoting& quoting,
                 std::vector<Token>& tokens) const {
    typename Model::Scratch scratch;
    const EmitPiece encode_word = [&](Piece word) {
      const std::size_t first = tokens.size();
      model.encode(word.text, scratch, tokens);
      spell_out_control_tokens(model, first, quoting, scratch, tokens);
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
  template <typename Model>
  void spell_out_control_tokens(const Model& model, std::size_t first, const Quoting& quoting,
                                Model::Scratch& scratch, std::vector<Token>& tokens) const {
    const auto is_control = [&](Token id) {
      return quoting.is_control(id) && id != model.unknown() && std::ranges::binary_search(added_ids_, id);
    };
    if (!quoting.control || std::none_of(tokens.begin() + first, tokens.end(), is_control)) return;
    const std::vector<Token> merged(tokens.begin() + first, tokens.end());
    tokens.resize(first);
    for (const Token id : merged) {
      if (!is_control(id)) {
        tokens.push_back(id);
        continue;
      }
      for_each_character(vocabulary().names()[id],
                         [&](std::string_view character) { model.encode(character, scratch, tokens); });
    }
  }

  Rewrite normalize_;
  PreTokenizer pre_tokenize_;
  WordModel model_;
  AddedTokenFinder raw_tokens_, normalized_tokens_;
  std::vector<Token> added_ids_;            // Ascending.
  std::map<std::string, Token> named_ids_;  // By "bos_token" and the like.
};

// From settings that have no post-processor.
std::unique_ptr<Tokenizer> configured_tokenizer(const std::filesystem::path& source, const Json& settings,
                                                ModelTables tables, const TokenizerConfig& config) {
  std::unique_ptr<JsonTokenizer> tokenizer;
  blame_file(source, [&] {
    tokenizer =
        std::make_unique<JsonTokenizer>(Field(settings, refuse_in_file({})), std::move(tables), config);
    tokenizer->frame_as_configured(config);
  });
  return tokenizer;
}

}  // namespace

std::unique_ptr<Tokenizer> load_json_tokenizer(const std::filesystem::path& file,
                                               const TokenizerConfig& config) {
  const std::string text = read_file(file);
  std::unique_ptr<JsonTokenizer> tokenizer;
  blame_file(file, [&] {
    nlohmann::json parsed;
    ModelTables tables = parse_tokenizer_file(text, parsed);
    mend_tekken_pattern(parsed, tables.names);
    Json steps(parsed);
    const std::string type = word_model_type(Field(steps, refuse_in_file({}))["model"]);
    steps["model"]["type"] = type;
    const bool is_by_class = impose_class_steps(steps, type, config);
    tokenizer = std::make_unique<JsonTokenizer>(Field(steps, refuse_in_file({})), std::move(tables), config);
    if (is_by_class) tokenizer->frame_as_configured(config);
  });
  return tokenizer;
}

std::unique_ptr<Tokenizer> load_vocab_tokenizer(const std::filesystem::path& file,
                                                const TokenizerConfig& config) {
  const std::filesystem::path folder = file.parent_path();
  const bool is_txt = file.extension() == ".txt";
  Json steps;
  blame_file(folder, [&] { steps = is_txt ? steps_for_vocab_txt(config) : steps_for_vocab_json(config); });
  return configured_tokenizer(folder, steps, is_txt ? read_vocab_txt(file) : read_vocab_files(folder),
                              config);
}

std::unique_ptr<Tokenizer> load_gguf_tokenizer(const GgufFile& file, const TokenizerConfig& config) {
  Json settings;
  ModelTables tables = read_gguf_tokenizer(file, settings);
  return configured_tokenizer(file.path(), settings, std::move(tables), config);
}

}  // namespace quire
