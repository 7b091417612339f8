#include "text/vocab_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "text/tokenizer_config.h"
#include "text/utf8.h"

namespace quire {
namespace {

// Calls visit(number, line), without the white space at the line's end.
void for_each_line(std::string_view text, const auto& visit) {
  require_utf8(text, "it");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    visit(number, trim_end(line, is_white_space));
  }
}

// A line is "left right". The byte alphabet has no white space, so none is part of a token. It does have '#',
// so the header is the only comment.
std::vector<MergeRule> parse_merges(std::string_view text) {
  std::vector<MergeRule> merges;
  for_each_line(text, [&](int number, std::string_view line) {
    if (line.empty() || line.starts_with("#version")) return;
    const std::size_t space = line.find(' ');
    if (space == 0 || std::ranges::count(line, ' ') != 1) {
      fail("line {} is {}, but must be two tokens with a space between them", number, excerpt(line));
    }
    merges.push_back({std::string(line).erase(space, 1), space});
  });
  return merges;
}

}  // namespace

ModelTables read_vocab_files(const std::filesystem::path& folder) {
  const std::string vocabulary = read_file(folder / "vocab.json");
  const std::string merges = read_file(folder / "merges.txt");
  ModelTables tables;
  blame_file(folder / "vocab.json", [&] { tables.names = parse_vocabulary(vocabulary); });
  blame_file(folder / "merges.txt", [&] { tables.merges = parse_merges(merges); });
  return tables;
}

ModelTables read_vocab_txt(const std::filesystem::path& file) {
  const std::string text = read_file(file);
  ModelTables tables;
  blame_file(file, [&] {
    for_each_line(text, [&](int number, std::string_view line) {
      if (line.empty()) return;
      if (number > kMaxTokenizerIds) fail("more lines than the limit of {}", kMaxTokenizerIds);
      tables.names.resize(number);
      tables.names.back() = line;
    });
  });
  return tables;
}

}  // namespace quire
