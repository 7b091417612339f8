#include <sentencepiece_processor.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "text/encode_watch.h"
#include "text/table_tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace quire {
namespace {

constexpr std::size_t kLibraryScratchPerByte = 128;  // Symbols, their pairs, and a message for each piece.

constexpr std::string_view kSpaceMark = "▁";

// A protobuf that is appended to another overrides its fields. This one is
// normalizer_spec {add_dummy_prefix: false, remove_extra_whitespaces: false}.
constexpr std::string_view kKeepSpacesAsGiven("\x1A\x04\x18\x00\x20\x00", 6);

// How a file of tiktoken's starts: "!" in Base64, and its id. Llama 3 and GLM-4 name theirs tokenizer.model.
constexpr std::string_view kTiktokenStart = "IQ== 0";

// The library encodes each stretch between added tokens as a text of its own. Llama's class has its own rule
// for the space before a stretch, which is applied here and not by the library.
class SentencePieceTokenizer final : public TableTokenizer {
 public:
  SentencePieceTokenizer(const std::filesystem::path& file, const TokenizerConfig& config) {
    std::string proto = read_file(file);
    if (proto.starts_with(kTiktokenStart)) {
      fail(
          "{}: tiktoken's format is not supported (supported: a SentencePiece model, or a tokenizer.json "
          "beside it)",
          file.string());
    }
    if (config.lowercases_first) fail("{}: do_lower_case needs a tokenizer.json", file.string());
    load(file, proto);
    const std::vector<std::string> probe = model_.EncodeAsPieces("a");
    prepends_space_ = !probe.empty() && probe[0].starts_with(kSpaceMark);
    if (config.names_llama_class) {
      load(file, proto.append(kKeepSpacesAsGiven));
      space_before_text_ = prepends_space_ = config.add_prefix_space.value_or(prepends_space_);
      space_after_added_token_ = space_before_text_ && config.legacy;
    }
    std::vector<AddedToken> control;
    for (Token id = 0; id < model_.GetPieceSize(); ++id) {
      const std::string name(model_.IdToPiece(id));
      const bool special = model_.IsControl(id) || model_.IsUnknown(id);
      if (special) control.push_back({name, id});
      entries_.push_back(
          {name, model_.IsByte(id) ? from_byte_token(name) : replace_all(name, kSpaceMark, " ")});
    }

    std::vector<AddedToken> added =
        all_added_tokens(control, config, vocab_size(), [&](const std::string& name) { return find(name); });
    for (const AddedToken& token : added) {
      set_entry(*token.id, {token.content, replace_all(token.content, kSpaceMark, " "), token.special});
    }
    const auto named = [&](const std::string& key, Token model_id) -> std::optional<Token> {
      if (const auto found = config.named_tokens.find(key); found != config.named_tokens.end()) {
        for (const AddedToken& token : added) {
          if (token.content == found->second.content) return token.id;
        }
      }
      return model_id < 0 ? std::nullopt : std::optional(model_id);
    };
    const std::optional<Token> begin = named("bos_token", model_.bos_id());
    end_token_ = named("eos_token", model_.eos_id());
    if (begin && config.add_bos_token.value_or(true)) frame_.before = {*begin};
    if (end_token_ && config.add_eos_token.value_or(false)) frame_.after = {*end_token_};
    added_tokens_ = AddedTokenFinder(std::move(added));
  }

 private:
  void load(const std::filesystem::path& file, std::string_view proto) {
    if (model_.LoadFromSerializedProto(proto).ok()) return;
    fail("{}: not a SentencePiece model, or cut short", file.string());
  }

  std::optional<Token> find(const std::string& name) const {
    const Token id = model_.PieceToId(name);
    return model_.IdToPiece(id) == name ? std::optional(id) : std::nullopt;
  }

  void append_tokens(std::string_view text, const Quoting& quoting,
                     std::vector<Token>& tokens) const override {
    std::vector<Token> ids;
    added_tokens_.encode(text, quoting, tokens, [&](std::string_view gap) {
      const bool wants_space = gap.data() == text.data() ? space_before_text_ : space_after_added_token_;
      const bool has_space = gap.starts_with(' ') || gap.starts_with(kSpaceMark);
      const std::string stretch = fmt::format("{}{}", wants_space && !has_space ? " " : "", gap);
      EncodeWatch::announce(stretch.size(), kLibraryScratchPerByte * stretch.size());
      if (const auto status = model_.Encode(stretch, &ids); !status.ok()) {
        fail("SentencePiece cannot encode this text: {}", status.ToString());
      }
      if (std::ranges::none_of(ids, [&](Token id) { return quoting.is_control(id); })) {
        tokens.insert(tokens.end(), ids.begin(), ids.end());
      } else {
        append_checked(stretch, gap, quoting, tokens);
      }
    });
  }

  // The library finds user-defined pieces in any text, so those that are forbidden are spelled out
  // afterwards. `stretch` ends with `gap`.
  void append_checked(const std::string& stretch, std::string_view gap, const Quoting& quoting,
                      std::vector<Token>& tokens) const {
    const std::size_t lead = stretch.size() - gap.size();
    const sentencepiece::ImmutableSentencePieceText encoded = model_.EncodeAsImmutableProto(stretch);
    for (const auto& piece : encoded.pieces()) {
      const auto id = static_cast<Token>(piece.id());
      const std::size_t begin = std::max<std::size_t>(piece.begin(), lead) - lead;
      const std::size_t end = std::max<std::size_t>(piece.end(), lead) - lead;
      if (model_.IsUnknown(id) || !quoting.forbids(id, gap.substr(begin, end - begin))) {
        tokens.push_back(id);
      } else {
        for_each_character(piece.piece(),
                           [&](std::string_view character) { append_character(character, tokens); });
      }
    }
  }

  void append_character(std::string_view character, std::vector<Token>& tokens) const {
    if (const std::optional<Token> id = find(std::string(character))) return tokens.push_back(*id);
    for (const unsigned char byte : character)
      tokens.push_back(model_.PieceToId(fmt::format("<0x{:02X}>", byte)));
  }

  sentencepiece::SentencePieceProcessor model_;
  AddedTokenFinder added_tokens_;
  bool space_before_text_ = false, space_after_added_token_ = false;
};

}  // namespace

std::unique_ptr<Tokenizer> load_sentencepiece_tokenizer(const std::filesystem::path& file,
                                                        const TokenizerConfig& config) {
  return std::make_unique<SentencePieceTokenizer>(file, config);
}

}  // namespace quire
