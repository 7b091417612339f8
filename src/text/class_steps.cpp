#include "text/class_steps.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/split_patterns.h"

namespace quire {
namespace {

Json xlm_roberta_steps(const Field& normalizer, const TokenizerConfig& config) {
  Json precompiled;
  for (const Field& step :
       normalizer["normalizers"] ? normalizer["normalizers"].items() : std::vector{normalizer}) {
    if (step["type"] == "Precompiled" && precompiled.is_null()) precompiled = step.json();
  }
  const Json metaspace = {{"type", "Metaspace"},
                          {"replacement", "▁"},
                          {"add_prefix_space", config.add_prefix_space.value_or(true)}};
  const Json splits = Json::array({Json{{"type", "WhitespaceSplit"}}, metaspace});
  return {{"normalizer", precompiled},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", splits}}},
          {"decoder", metaspace}};
}

}  // namespace

Json steps_for_vocab_json(const TokenizerConfig& config) {
  const TokenizerClass kind = config.tokenizer_class;
  const bool splits_as_gpt2 = kind == TokenizerClass::kGpt2 || kind == TokenizerClass::kRoberta;
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", config.add_prefix_space.value_or(false)},
                           {"use_regex", splits_as_gpt2}};
  if (splits_as_gpt2) return {{"pre_tokenizer", byte_level}, {"decoder", byte_level}};
  if (kind != TokenizerClass::kQwen2 && kind != TokenizerClass::kQwen35) {
    fail(
        "it has vocab.json but no tokenizer.json, and the pre-tokenizer for its model_type and "
        "tokenizer_class is not known (supported: GPT2Tokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer, "
        "RobertaTokenizer)");
  }
  // Qwen3.5 is published under Qwen2's class, with its own pattern beside that.
  const std::string pattern =
      config.pretokenize_regex.value_or(kind == TokenizerClass::kQwen2 ? kQwen2Pattern : kQwen35Pattern);
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
  return {{"normalizer", {{"type", "NFC"}}},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json::array({split, byte_level})}}},
          {"decoder", byte_level}};
}

Json steps_for_vocab_txt(const TokenizerConfig& config) {
  if (config.tokenizer_class != TokenizerClass::kBert) {
    fail(
        "it has vocab.txt but no tokenizer.json, and the pre-tokenizer for its model_type and "
        "tokenizer_class is not known (supported: BertTokenizer)");
  }
  const auto unknown = config.named_tokens.find("unk_token");
  if (unknown == config.named_tokens.end()) fail("BertTokenizer needs an unk_token");
  return {{"normalizer",
           {{"type", "BertNormalizer"},
            {"handle_chinese_chars", config.tokenize_chinese_chars},
            {"strip_accents", config.strip_accents.value_or(config.do_lower_case)},
            {"lowercase", config.do_lower_case}}},
          {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
          {"model", {{"type", "WordPiece"}, {"unk_token", unknown->second.content}}},
          {"decoder", {{"type", "WordPiece"}}}};
}

bool impose_class_steps(Json& settings, std::string_view model_type, const TokenizerConfig& config) {
  const TokenizerClass kind = config.tokenizer_class;
  if (kind == TokenizerClass::kBert && model_type == "WordPiece") {
    settings.update(steps_for_vocab_txt(config));
  } else if (kind == TokenizerClass::kXlmRoberta && model_type == "Unigram") {
    settings.update(xlm_roberta_steps(Field(settings, refuse_in_file({}))["normalizer"], config));
  } else if (kind == TokenizerClass::kRoberta && model_type == "BPE") {
    settings.erase("normalizer");
    settings.update(steps_for_vocab_json(config));
  } else {
    return false;
  }
  settings.erase("post_processor");
  return true;
}

}  // namespace quire
