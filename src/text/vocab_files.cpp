#include "text/vocab_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "text/split_patterns.h"
#include "text/utf8.h"

namespace quire {
namespace {

// A line is "left right". The byte alphabet has no white space, so none is part of a token. It does have '#',
// so the header is the only comment.
std::vector<MergeRule> parse_merges(std::string_view text) {
  require_utf8(text, "it");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<MergeRule> merges;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view whole = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(whole.size() + 1, text.size()));
    const std::string_view line = trim_end(whole, is_white_space);
    if (line.empty() || line.starts_with("#version")) continue;
    const std::size_t space = line.find(' ');
    if (space == 0 || std::ranges::count(line, ' ') != 1) {
      fail("line {} is {}, but must be two tokens with a space between them", number, excerpt(line));
    }
    merges.push_back({std::string(line).erase(space, 1), space});
  }
  return merges;
}

}  // namespace

BpeTables read_vocab_files(const std::filesystem::path& folder) {
  const std::string vocabulary = read_file(folder / "vocab.json");
  const std::string merges = read_file(folder / "merges.txt");
  BpeTables tables;
  blame_file(folder / "vocab.json", [&] { tables.names = parse_vocabulary(vocabulary); });
  blame_file(folder / "merges.txt", [&] { tables.merges = parse_merges(merges); });
  return tables;
}

Json steps_of_class(const TokenizerConfig& config) {
  const TokenizerClass kind = config.tokenizer_class;
  const Json byte_level = {{"type", "ByteLevel"},
                           {"add_prefix_space", config.add_prefix_space.value_or(false)},
                           {"use_regex", kind == TokenizerClass::kGpt2}};
  if (kind == TokenizerClass::kGpt2) return {{"pre_tokenizer", byte_level}, {"decoder", byte_level}};
  if (kind != TokenizerClass::kQwen2 && kind != TokenizerClass::kQwen35) {
    fail(
        "it has vocab.json but no tokenizer.json, and the pre-tokenizer for its model_type and "
        "tokenizer_class "
        "is not known (supported: GPT2Tokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer)");
  }
  // Qwen3.5 is published under Qwen2's class, with its own pattern beside that.
  const std::string pattern =
      config.pretokenize_regex.value_or(kind == TokenizerClass::kQwen2 ? kQwen2Pattern : kQwen35Pattern);
  const Json split = {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", "Isolated"}};
  return {{"normalizer", {{"type", "NFC"}}},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", Json::array({split, byte_level})}}},
          {"decoder", byte_level}};
}

}  // namespace quire
