#include "text/gguf_tokenizer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <tuple>

#include "base/sha256.h"
#include "model_files/gguf_vocabulary.h"
#include "text/split_patterns.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace quire {
namespace {

constexpr const char* kGgufMerges = "tokenizer.ggml.merges";
constexpr const char* kGgufScores = "tokenizer.ggml.scores";

// Making merges from scores takes the square of a token's length. Gemma 3 has 93 bytes and 515,000 merges.
constexpr std::size_t kMaxScoredTokenBytes = 512;
constexpr std::size_t kMaxScoredMerges = 1 << 21;

// A file only names its pre-tokenizer. These are the settings in the tokenizer.json that each name stands
// for.
struct NamedPreTokenizer {
  std::vector<const char*> patterns;  // Each splits the pieces that the last has left.
  bool ignore_merges = false;
  bool nfc = false;
};

const std::map<std::string, NamedPreTokenizer>& named_pre_tokenizers() {
  static const auto kNamed = [] {
    const NamedPreTokenizer llama3{{kLlama3Pattern}, true};
    const NamedPreTokenizer qwen2{{kQwen2Pattern}, false, true};
    const NamedPreTokenizer tekken{{kTekkenPattern}, true};
    const NamedPreTokenizer digits_apart{{R"(\p{N})", kGpt2Pattern}};
    return std::map<std::string, NamedPreTokenizer>{{"chatglm-bpe", llama3},
                                                    {"dbrx", {{kLlama3Pattern}}},
                                                    {"deepseek-r1-qwen", qwen2},
                                                    {"falcon3", llama3},
                                                    {"glm4", llama3},
                                                    {"gpt-2", {{kGpt2Pattern}}},
                                                    {"gpt-4o", {{kO200kPattern}, true}},
                                                    {"llama-bpe", llama3},
                                                    {"llama-v3", llama3},
                                                    {"llama3", llama3},
                                                    {"pixtral", tekken},
                                                    {"qwen2", qwen2},
                                                    {"qwen35", {{kQwen35Pattern}, false, true}},
                                                    {"refact", digits_apart},
                                                    {"smaug-bpe", llama3},
                                                    {"smollm", digits_apart},
                                                    {"starcoder", digits_apart},
                                                    {"tekken", tekken}};
  }();
  return kNamed;
}

Json replacing(const char* from, const char* to) {
  return {{"type", "Replace"}, {"pattern", {{"String", from}}}, {"content", to}};
}

Json sequence_of(const char* key, Json steps) { return {{"type", "Sequence"}, {key, std::move(steps)}}; }

Json byte_level_settings(const Field& metadata) {
  const Field name = metadata["tokenizer.ggml.pre"];
  const auto found = named_pre_tokenizers().find(name.value_or<std::string>(""));
  if (found == named_pre_tokenizers().end()) {
    name.refuse_value("only {} are supported; --tokenizer can name the original model",
                      fmt::join(std::views::keys(named_pre_tokenizers()), ", "));
  }
  const auto& [patterns, ignore_merges, nfc] = found->second;
  Json steps = Json::array();
  for (const char* pattern : patterns) {
    steps.push_back({{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}});
  }
  const Json byte_level = {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", false}};
  steps.push_back(byte_level);
  Json settings = {{"pre_tokenizer", sequence_of("pretokenizers", std::move(steps))},
                   {"decoder", byte_level},
                   {"model", {{"ignore_merges", ignore_merges}}}};
  if (metadata["tokenizer.ggml.normalizer.nfc"].value_or(nfc)) settings["normalizer"] = {{"type", "NFC"}};
  return settings;
}

// Few files say where the space goes. Mistral's vocabularies with [INST] have it only before the text. For
// the others, null means after each added token too, as in llama.cpp.
Json prepend_scheme_of(const Field& metadata, const GgufVocabulary& vocabulary) {
  if (const Field scheme = metadata["tokenizer.ggml.metaspace.prepend_scheme"]) return scheme.json();
  for (Token id = 0; id < vocabulary.size(); ++id) {
    if (vocabulary.kind(id) == GgufVocabulary::kControl && vocabulary.name(id) == "[INST]") return "first";
  }
  return nullptr;
}

Json sentencepiece_settings(const Field& metadata, const GgufVocabulary& vocabulary,
                            bool usually_adds_space) {
  metadata["tokenizer.ggml.normalizer.nfc"].refuse_unless(false);
  const Json scheme = prepend_scheme_of(metadata, vocabulary);
  const bool adds_space =
      metadata["tokenizer.ggml.add_space_prefix"].value_or(usually_adds_space) && scheme != "never";
  Json normalizers = Json::array({replacing(" ", "▁")});
  Json decoders = Json::array({replacing("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  Json settings = {{"model", {{"byte_fallback", true}, {"fuse_unk", true}}}};
  if (adds_space) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  if (adds_space && scheme.is_null()) normalizers.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
  if (adds_space && !scheme.is_null()) {
    settings["pre_tokenizer"] = {
        {"type", "Metaspace"}, {"replacement", "▁"}, {"prepend_scheme", scheme}, {"split", false}};
  }
  settings["normalizer"] = sequence_of("normalizers", std::move(normalizers));
  settings["decoder"] = sequence_of("decoders", std::move(decoders));
  return settings;
}

// Unused ids get no name, and those at the end are the model's padding.
std::vector<std::string> names_of(const GgufVocabulary& vocabulary) {
  std::vector<std::string> names(vocabulary.size());
  for (Token id = 0; id < vocabulary.size(); ++id) {
    require_utf8(vocabulary.name(id), "a token");
    if (vocabulary.kind(id) != GgufVocabulary::kUnused) names[id] = vocabulary.name(id);
  }
  while (!names.empty() && names.back().empty()) names.pop_back();
  if (names.empty()) fail("it has no tokenizer");
  return names;
}

// Each is "left right".
std::vector<MergeRule> listed_merges(const std::vector<std::string_view>& lines) {
  std::vector<MergeRule> merges;
  for (const std::string_view line : lines) {
    require_utf8(line, "a merge");
    const std::size_t space = line.find(' ', 1);
    if (space == std::string::npos)
      fail("the merge {} must be two tokens with a space between them", excerpt(line));
    merges.push_back({std::string(line).erase(space, 1), space});
  }
  return merges;
}

// SentencePiece joins the two neighbours that make the token with the best score. So each way to cut a token
// in two is a merge, and they are ranked as transformers ranks them. A file that was made from a
// tokenizer.json has one score for all, and there the ids are in the order of the merges.
std::vector<MergeRule> scored_merges(const GgufVocabulary& vocabulary, const std::vector<std::string>& names,
                                     std::vector<double> scores) {
  if (!scores.empty() && (std::ssize(scores) != vocabulary.size() ||
                          std::ranges::any_of(scores, [](double score) { return std::isnan(score); }))) {
    fail("{} must have a number for each of the {} tokens", kGgufScores, vocabulary.size());
  }
  if (std::ranges::adjacent_find(scores, std::not_equal_to()) == scores.end()) {
    scores.resize(names.size());
    for (Token id = 0; id < std::ssize(names); ++id) scores[id] = -id;
  }
  const Vocabulary known(names);
  std::vector<std::tuple<double, int, int, Token>> cuts;  // All but the id negated, to sort.
  for (Token id = 0; id < std::ssize(names); ++id) {
    const std::string_view name = names[id];
    if (vocabulary.kind(id) != GgufVocabulary::kNormal) continue;
    if (name.size() > kMaxScoredTokenBytes) {
      fail("the token {} is longer than the limit of {} bytes", excerpt(name), kMaxScoredTokenBytes);
    }
    for (int left = 1; left < std::ssize(name); ++left) {
      if (is_continuation(name[left]) || !known.find(name.substr(0, left)) || !known.find(name.substr(left)))
        continue;
      cuts.emplace_back(-scores[id], -left, left - static_cast<int>(name.size()), id);
    }
    if (cuts.size() > kMaxScoredMerges)
      fail("its tokens make more merges than the limit of {}", kMaxScoredMerges);
  }
  std::ranges::sort(cuts);
  std::vector<MergeRule> merges;
  merges.reserve(cuts.size());
  for (const auto& [score, left, right, id] : cuts)
    merges.push_back({names[id], static_cast<std::size_t>(-left)});
  return merges;
}

// Two of the makers' settings are not in a file: Phi-3's markers swallow the white space after them, and
// Gemma 4's are special even where the converter has made them visible.
Json added_tokens_of(const GgufVocabulary& vocabulary, const Field& metadata) {
  const Field model = metadata["tokenizer.ggml.model"];
  const bool is_phi3 = model == "llama" && metadata["general.architecture"] == "phi3";
  Json tokens = Json::array();
  for (Token id = 0; id < vocabulary.size(); ++id) {
    const GgufVocabulary::Kind kind = vocabulary.kind(id);
    const std::string_view name = vocabulary.name(id);
    bool special = kind == GgufVocabulary::kControl || kind == GgufVocabulary::kUnknown;
    if (!special && kind != GgufVocabulary::kUserDefined) continue;
    special |= model == "gemma4" && (name.starts_with("<|") || name.ends_with("|>"));
    const bool strips = is_phi3 && name != "<unk>" && name != "<s>" && name != "<|endoftext|>";
    tokens.push_back(
        {{"id", id}, {"content", name}, {"special", special}, {"normalized", false}, {"rstrip", strips}});
  }
  return tokens;
}

}  // namespace

bool has_gguf_tokenizer(const GgufFile& file) { return !file.bytes_of_list(kGgufTokens).empty(); }

ModelTables read_gguf_tokenizer(const GgufFile& file, Json& settings) {
  const Field metadata = file.metadata();
  for (const char* key : {"normalizer.lowercase", "normalizer.strip_accents", "remove_extra_whitespaces"}) {
    metadata[fmt::format("tokenizer.ggml.{}", key)].refuse_unless(false);
  }
  // Gemma 3 gets that name of a pre-tokenizer if it is converted without its tokenizer.model.
  const Field model = metadata["tokenizer.ggml.model"];
  const Field pre = metadata["tokenizer.ggml.pre"];
  const bool is_gemma =
      model == "gemma4" || (model == "gpt2" && (pre == "gemma4" || pre == "granite-embed-multi-311m"));
  const bool is_scored = model == "llama";
  if (!is_gemma && !is_scored && model != "gpt2")
    model.refuse_value("only gemma4, gpt2 and llama are supported");
  const GgufVocabulary vocabulary(file);
  settings = is_gemma || is_scored ? sentencepiece_settings(metadata, vocabulary, is_scored)
                                   : byte_level_settings(metadata);

  const std::vector<double> scores = is_scored ? file.numbers(kGgufScores) : std::vector<double>();
  const std::vector<std::string_view> merges = file.strings(kGgufMerges);
  ModelTables tables;
  blame_file(file.path(), [&] {
    tables.names = names_of(vocabulary);
    tables.merges = is_scored ? scored_merges(vocabulary, tables.names, scores) : listed_merges(merges);
  });
  settings["added_tokens"] = added_tokens_of(vocabulary, metadata);
  if (const std::optional<Token> unknown = vocabulary.token_for("unknown");
      unknown && is_scored && vocabulary.kind(*unknown) != GgufVocabulary::kUnused) {
    settings["model"]["unk_token"] = vocabulary.name(*unknown);
  }
  return tables;
}

std::string gguf_tokenizer_digest(const GgufFile& file) {
  Sha256 hash;
  for (const char* key : {kGgufTokens, kGgufMerges, kGgufScores, "tokenizer.ggml.token_type"}) {
    hash.add(key).add(file.bytes_of_list(key));
  }
  for (const auto& [key, value] : file.metadata().members()) {
    if (key.starts_with("tokenizer.ggml.") || key == "general.architecture")
      hash.add(key).add(value.json().dump());
  }
  return to_hex(hash.finish());
}

}  // namespace quire
